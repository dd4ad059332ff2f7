#pragma once

// Formats measured values.

#include <string>

#include "farpoint/base/time.hpp"

namespace farpoint::tools {

inline double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

std::string three_digits(double value);
std::string format_seconds(double seconds);
/// Uses decimal units, so 1 kB is 1000 bytes.
std::string format_bandwidth(double bytes_per_second);

}  // namespace farpoint::tools
