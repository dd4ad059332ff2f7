#include <cmath>

#include "command.hpp"
#include "rows.hpp"

namespace farpoint::tools {

std::string chart(std::span<const Ratio> ratios, std::string_view title) {
  constexpr double left = 330;
  constexpr double per_decade = 120;
  constexpr double top = 64;
  constexpr double step = 17;
  const auto x = [](double ratio) {
    return left + per_decade * (std::log10(std::clamp(ratio, 0.1, 1e3)) + 1);
  };
  const double bottom = top + step * static_cast<double>(ratios.size());
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="870" height="{}" font-family="sans-serif" font-size="11">
<rect width="100%" height="100%" fill="#fff"/><text x="10" y="20" font-size="14">{}</text>
<text x="10" y="37" fill="#555">Farpoint's speed over the yardstick's: median and range. A black mark is a target, and red misses it.</text>
)",
      bottom + 10, markup_text(title));
  for (const double ratio : {0.1, 1.0, 10.0, 100.0, 1000.0}) {
    svg += fmt::format(
        R"(<path d="M{0} {1}V{2}" stroke="{3}"/><text x="{0}" y="{4}" text-anchor="middle">{5}x</text>)"
        "\n",
        x(ratio), top - 4, bottom, ratio == 1 ? "#888" : "#ddd", top - 9, ratio);
  }
  double y = top + step / 2;
  for (const auto& [row, baseline, spread, target] : ratios) {
    svg += fmt::format(
        R"x(<g transform="translate(0 {0})"><text x="10" y="4">{1}</text><text x="205" y="4" fill="#555">{2}</text>)x"
        R"(<path d="M{3:.1f} 0H{4:.1f}" stroke="{6}" stroke-width="2"/><circle cx="{5:.1f}" r="3.5" fill="{6}"/>)"
        R"(<text x="{7:.1f}" y="4" fill="{6}">{8}x</text>)",
        y, markup_text(row), markup_text(baseline), x(spread.least), x(spread.most),
        x(spread.median), spread.median < target ? "#d55e00" : "#0072b2",
        x(std::max(spread.most, target)) + 8, three_digits(spread.median));
    if (target > 0) svg += fmt::format(R"(<path d="M{:.1f} -6v12" stroke="#000"/>)", x(target));
    svg += "</g>\n";
    y += step;
  }
  return svg + "</svg>\n";
}

}  // namespace farpoint::tools
