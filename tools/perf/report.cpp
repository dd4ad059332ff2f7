// The HTML report.

#include <array>

#include "command.hpp"
#include "farpoint/ucp/context.hpp"
#include "perf/output.hpp"

namespace farpoint::tools::perf {
namespace {

constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                             "#e69f00", "#56b4e9", "#555"};
constexpr double left = 80;
constexpr double right = 700;
constexpr double top = 12;
constexpr double bottom = 320;

using Series = std::vector<const Outcome*>;

std::vector<Series> by_title(std::span<const Outcome> outcomes) {
  std::vector<Series> all;
  for (const Outcome& outcome : outcomes) {
    if (all.empty() || all.back().back()->title != outcome.title) all.emplace_back();
    all.back().push_back(&outcome);
  }
  return all;
}

/// A logarithmic axis that starts and ends on whole powers of `base`.
struct Axis {
  Axis(const std::vector<double>& values, double its_base, double its_from, double its_to)
      : base(its_base),
        first(static_cast<int>(std::floor(power(std::ranges::min(values)) + 1e-9))),
        last(std::max(first + 1,
                      static_cast<int>(std::ceil(power(std::ranges::max(values)) - 1e-9)))),
        from(its_from),
        to(its_to) {}

  double power(double value) const { return std::log(value) / std::log(base); }
  double place(double value) const {
    return from + (to - from) * (power(value) - first) / (last - first);
  }

  double base;
  int first;
  int last;
  double from;
  double to;
};

struct Curve {
  double Outcome::*value;
  std::string_view dashes;
};

std::string plot(const std::vector<Series>& all, std::span<const Curve> curves,
                 std::string (*label)(double)) {
  // A logarithmic axis cannot show size zero, so that size appears only in the table.
  std::vector<double> sizes;
  std::vector<double> values;
  for (const Series& series : all) {
    for (const Outcome* point : series) {
      if (point->size == 0) continue;
      sizes.push_back(static_cast<double>(point->size));
      for (const Curve& curve : curves) values.push_back(point->*curve.value);
    }
  }
  if (sizes.empty()) return {};
  const Axis x(sizes, 2, left, right);
  const Axis y(values, 10, bottom, top);
  std::string svg = R"(<svg viewBox="0 0 740 350" role="img">)";
  constexpr std::string_view grid =
      R"(<path d="M{:.1f} {:.1f}{}" stroke="#ddd"/><text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)";
  for (int power = x.first; power <= x.last; power += (x.last - x.first) / 10 + 1) {
    const double at = x.place(std::pow(2, power));
    svg += fmt::format(grid, at, top, fmt::format("V{}", bottom), at, bottom + 18, "middle",
                       format_size(std::uint64_t{1} << power));
  }
  for (int power = y.first; power <= y.last; ++power) {
    const double at = y.place(std::pow(10, power));
    svg += fmt::format(grid, left, at, fmt::format("H{}", right), left - 8, at + 4, "end",
                       label(std::pow(10, power)));
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    const char* const colour = colours[i % colours.size()];
    for (const Curve& curve : curves) {
      std::string points;
      for (const Outcome* point : all[i]) {
        if (point->size == 0) continue;
        const double across = x.place(static_cast<double>(point->size));
        const double up = y.place(point->*curve.value);
        points += fmt::format("{:.1f},{:.1f} ", across, up);
        svg += fmt::format(
            R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" stroke="{}" fill="{}"><title>{}: {}</title></circle>)",
            across, up, colour, curve.dashes == "none" ? colour : "#fff", format_size(point->size),
            label(point->*curve.value));
      }
      svg += fmt::format(
          R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5" stroke-dasharray="{}"/>)",
          points, colour, curve.dashes);
    }
  }
  return svg + "</svg>\n";
}

}  // namespace

std::string html_report(std::span<const Outcome> outcomes) {
  const std::vector<Series> all = by_title(outcomes);
  std::string legend;
  for (std::size_t i = 0; i < all.size(); ++i) {
    legend += fmt::format(R"(<li style="color:{}">{}</li>)", colours[i % colours.size()],
                          markup_text(all[i].front()->title));
  }
  std::string rows;
  for (const Outcome& each : outcomes) {
    rows += fmt::format("<tr><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{:.0f}\n",
                        markup_text(each.title), markup_text(each.route), format_size(each.size),
                        format_seconds(each.p50), format_seconds(each.p99),
                        format_seconds(each.p999), format_seconds(each.mean),
                        format_bandwidth(each.bytes_per_second), each.ops_per_second);
  }
  const std::array<Curve, 2> latency{{{&Outcome::p50, "none"}, {&Outcome::p99, "4 4"}}};
  const std::array<Curve, 1> bandwidth{{{&Outcome::bytes_per_second, "none"}}};
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>farpoint perf</title>
<style>
body {{ font: 15px system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em; color: #222 }}
svg text {{ font-size: 11px; fill: #555 }} ul {{ display: flex; flex-wrap: wrap; gap: .3em 2.5em }}
table {{ border-collapse: collapse; width: 100%; font-size: 13px }}
td, th {{ padding: .25em .6em; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap }}
tr > :nth-child(-n+2) {{ text-align: left; white-space: normal }}
</style>
<h1>farpoint perf</h1>
<p>UCX {0}. A ping-pong counts half a round trip, and a one-way flow the time between two operations.
<h2>Latency</h2><p>The median is solid, and the 99th percentile dashed.<ul>{1}</ul>
{2}<h2>Bandwidth</h2><ul>{1}</ul>
{3}<h2>Figures</h2>
<table><tr><th>Test<th>Carried by<th>Size<th>p50<th>p99<th>p99.9<th>Mean<th>Bandwidth<th>Per second
{4}</table></html>
)",
                     markup_text(ucp::version()), legend, plot(all, latency, format_seconds),
                     plot(all, bandwidth, format_bandwidth), rows);
}

}  // namespace farpoint::tools::perf
