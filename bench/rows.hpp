#pragma once

// What the benchmark measures, and the targets.

#include "compare.hpp"

namespace farpoint::tools {

using Maker = std::function<std::unique_ptr<Contender>()>;

struct Baseline {
  std::string name;
  Maker make;
  /// The lowest acceptable ratio, or zero if there is no target.
  double target = 0;
};

struct Row {
  std::string name;
  Operation operation{};
  Maker make;
  std::vector<Baseline> baselines{};
  /// The bytes of one iteration, or zero if no bandwidth should be shown.
  std::uint64_t bytes = 0;
  /// The longest acceptable time of an iteration, or zero.
  double limit = 0;
  bool counts_instructions = false;
};

/// If `python` is not empty, NIXL and Mooncake are run with it as further baselines.
std::vector<Row> all_rows(const std::string& python);

struct Ratio {
  std::string row;
  std::string baseline;
  Spread spread;
  double target = 0;
};

/// An SVG picture of ratios against their targets.
std::string chart(std::span<const Ratio> ratios, std::string_view title);

}  // namespace farpoint::tools
