#pragma once

// Measured numbers as text.

#include <string>

#include "farpoint/base/time.hpp"

namespace farpoint::tools {

inline double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

std::string three_digits(double value);
std::string format_seconds(double seconds);
/// In powers of 1000.
std::string format_bandwidth(double bytes_per_second);

}  // namespace farpoint::tools
