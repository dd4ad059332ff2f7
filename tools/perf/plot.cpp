#include "perf/plot.hpp"

#include <algorithm>
#include <cmath>

#include "command.hpp"
#include "measure/figures.hpp"

namespace farpoint::tools::perf {
namespace {

constexpr double left = 58;
constexpr double right = 516;
constexpr double top = 30;
constexpr double bottom = 300;

/// A logarithmic axis from the first of its ticks to the last.
struct Axis {
  double place(double value) const {
    return from +
           (to - from) * std::log(value / ticks.front()) / std::log(ticks.back() / ticks.front());
  }

  std::vector<double> ticks;
  double from;
  double to;
};

/// Returns the fewest of `candidates`, and at least two, that span the values.
std::vector<double> spanning(const std::vector<double>& candidates, double least, double most) {
  const auto first = std::ranges::upper_bound(candidates, least) - 1;
  return {first, std::max(std::ranges::lower_bound(candidates, most), first + 1) + 1};
}

std::vector<double> size_ticks(double least, double most) {
  const int step = static_cast<int>(std::log2(most / least) / 7) + 1;
  std::vector<double> candidates;
  for (int power = std::ilogb(least); power <= std::ilogb(most) + step; power += step)
    candidates.push_back(std::ldexp(1, power));
  return spanning(candidates, least, most);
}

std::vector<double> value_ticks(double least, double most) {
  const auto steps = most / least < 1000 ? std::vector{1, 2, 5} : std::vector{1};
  std::vector<double> candidates;
  for (int power = static_cast<int>(std::log10(least)) - 2; power <= std::log10(most) + 2; ++power)
    for (const int step : steps) candidates.push_back(step * std::pow(10, power));
  return spanning(candidates, least, most);
}

std::string grid_line(std::string_view path, double x, double y, std::string_view anchor,
                      std::string_view label) {
  return fmt::format(R"(<path d="{}"/><text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)",
                     path, x, y, anchor, label);
}

}  // namespace

std::string plot(std::string_view quantity, std::string_view unit, std::span<const Curve> curves) {
  std::vector<double> sizes;
  std::vector<double> values;
  for (const Curve& curve : curves) {
    for (const auto& [size, value] : curve.points) {
      sizes.push_back(static_cast<double>(size));
      values.push_back(value);
    }
  }
  if (sizes.empty()) return {};
  const Axis x{size_ticks(std::ranges::min(sizes), std::ranges::max(sizes)), left, right};
  const Axis y{value_ticks(std::ranges::min(values), std::ranges::max(values)), bottom, top};
  std::string svg = fmt::format(R"(<svg viewBox="0 0 546 328" role="img" aria-label="{0} by size">)"
                                R"(<text class="heading" x="{2}" y="16">{0}, {1}</text>)",
                                quantity, unit, left);
  for (const double size : x.ticks) {
    const double at = x.place(size);
    svg += grid_line(fmt::format("M{:.1f} {}V{}", at, top, bottom), at, bottom + 18, "middle",
                     format_size(static_cast<std::uint64_t>(size)));
  }
  for (const double value : y.ticks) {
    const double at = y.place(value);
    svg += grid_line(fmt::format("M{} {:.1f}H{}", left, at, right), left - 6, at + 4, "end",
                     fmt::format("{:g}", value));
  }
  for (const Curve& curve : curves) {
    std::string line;
    std::string dots;
    for (const auto& [size, value] : curve.points) {
      const double across = x.place(static_cast<double>(size));
      line += fmt::format("{:.1f},{:.1f} ", across, y.place(value));
      dots += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{}, {}: {} {}</title></circle>)",
          across, y.place(value), markup_text(curve.name), format_size(size), three_digits(value),
          unit);
    }
    svg += fmt::format(R"(<g class="{}" color="{}"><polyline points="{}"/>{}</g>)",
                       curve.dashed ? "dashed" : "solid", curve.colour, line, dots);
  }
  return svg + "</svg>\n";
}

}  // namespace farpoint::tools::perf
