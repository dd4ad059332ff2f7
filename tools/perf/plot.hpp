#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace farpoint::tools::perf {

struct Curve {
  struct Point {
    std::uint64_t size;
    double value;
  };

  std::string name;
  std::string_view colour;
  bool dashed = false;
  std::vector<Point> points{};  // In the order of their sizes. Sizes and values are above 0.
};

/// Returns an SVG element with the curves over the message size, on two logarithmic axes.
std::string plot(std::string_view quantity, std::string_view unit, std::span<const Curve> curves);

}  // namespace farpoint::tools::perf
