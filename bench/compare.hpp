#pragma once

#include <string>
#include <vector>

#include "contenders.hpp"

namespace farpoint::tools {

/// The median and the range of a value over the rounds of a comparison.
struct Spread {
  double median = 0;
  double least = 0;
  double most = 0;
};

struct Measurement {
  /// The cost of one iteration.
  Spread cost;
  /// This cost divided by the first contender's in the same round. Above 1, the first is faster.
  Spread ratio;
  std::string note;
  /// The error that stopped this contender, or empty.
  std::string failure;
};

/// Measures the contenders in interleaved rounds, so that noise affects them all alike, and then
/// checks every byte that they moved. A failure of the first contender is thrown.
std::vector<Measurement> compare(std::span<const std::unique_ptr<Contender>> contenders,
                                 Operation operation, int rounds, const Budget& turn);

/// Describes UCX's version, the CPUs, and anything that makes the results unreliable.
std::string describe_conditions();

}  // namespace farpoint::tools
