#pragma once

// What the benchmark measures, and the targets.

#include "race.hpp"

namespace farpoint::tools {

using Maker = std::function<std::unique_ptr<Contender>()>;

struct Goal {
  std::string yardstick;
  Maker make;
  /// The least ratio; zero where the figure is for information.
  double target = 0;
};

struct Row {
  std::string name;
  Operation operation{};
  Maker make;
  std::vector<Goal> goals{};
  /// Of an iteration, if its bandwidth means something.
  std::uint64_t bytes = 0;
  /// The most that an iteration may take, or zero.
  double limit = 0;
  bool counts_instructions = false;
};

/// With a `python` that has NIXL and Mooncake, they are among the yardsticks.
std::vector<Row> all_rows(const std::string& python);

struct Ratio {
  std::string row;
  std::string yardstick;
  Spread spread;
  double target = 0;
};

/// An SVG picture of ratios against their targets.
std::string chart(std::span<const Ratio> ratios, std::string_view title);

}  // namespace farpoint::tools
