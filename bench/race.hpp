#pragma once

#include <string>
#include <vector>

#include "contenders.hpp"

namespace farpoint::tools {

/// Of the rounds of a race.
struct Spread {
  double median = 0;
  double least = 0;
  double most = 0;
};

struct Standing {
  /// Of one iteration.
  Spread cost;
  /// Its cost over the first contender's in the same round, so more is better for the first.
  Spread ratio;
  std::string note;
  /// Why it has no figures.
  std::string failure;
};

/// Contenders take turns in rounds, so that what disturbs one disturbs the others. Afterwards every
/// byte that each moved is checked. A failure of the first is thrown.
std::vector<Standing> race(std::span<const std::unique_ptr<Contender>> contenders,
                           Operation operation, int rounds, const Budget& turn);

/// UCX's version, the CPUs and the conditions, as a sentence.
std::string describe_conditions();

}  // namespace farpoint::tools
