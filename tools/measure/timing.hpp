#pragma once

#include <cstdint>
#include <optional>

#include "measure/contender.hpp"

namespace farpoint::tools {

/// Of one iteration, in seconds.
struct Timing {
  double mean = 0;
  double p50 = 0;
  double p99 = 0;
  std::uint64_t iterations = 0;
  /// Iterations that are too short for the clock, or too many to keep, are timed in groups of this
  /// size, and the percentiles are those of the groups' means.
  std::uint64_t iterations_per_sample = 1;
};

struct Budget {
  Duration warm_up;
  Duration duration;
  /// In place of `duration`.
  std::optional<std::uint64_t> iterations{};
};

/// One turn of a connected and prepared contender.
Timing measure(Contender& contender, Operation operation, const Budget& budget);

/// The value that `share` of the sorted `values` do not exceed.
double percentile(std::span<const double> values, double share);

std::string three_digits(double value);
std::string format_seconds(double seconds);
/// In powers of 1000.
std::string format_bandwidth(double bytes_per_second);

}  // namespace farpoint::tools
