// The HTML report: a section for each test, in which runs that differ only in size are one series.

#include "perf/report.hpp"

#include <array>
#include <set>

#include "command.hpp"
#include "farpoint/base/version.hpp"
#include "perf/plot.hpp"

namespace farpoint::tools::perf {
namespace {

// These stay distinct for colour-blind readers. More series than colours get another pair of plots.
constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                             "#e69f00", "#56b4e9", "#222222"};
// A smaller change is likely to be noise, and is not highlighted.
constexpr double notable_change = 0.05;
constexpr std::size_t most_open_rows = 24;

constexpr std::string_view style = R"(
body { font: 15px/1.4 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em; color: #222; background: #fff }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15em 1.5em } dt { color: #666 }
dd { margin: 0; overflow-wrap: anywhere } h2 { margin: 1.6em 0 0; padding-top: .5em; border-top: 1px solid #ccc }
h2 + p, small { color: #666 } h2 + p { margin-top: .2em } nav a { margin-right: 1em } summary { cursor: pointer; margin: .6em 0 }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26em, 100%), 1fr)); gap: 0 1em }
svg text { font-size: 12px; fill: #555 } svg .heading { font-size: 14px; font-weight: 600; fill: #222 } svg path { stroke: #e4e4e4 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6 } circle { fill: currentColor; stroke: currentColor }
.dashed { opacity: .6 } .dashed polyline { stroke-dasharray: 4 3 } .dashed circle { fill: #fff }
.legend { display: flex; flex-wrap: wrap; gap: .2em 2em; list-style: none; padding: 0; margin: .3em 0 1em; font-size: 14px }
i { display: inline-block; height: .6em } .legend i { width: 1.4em; margin-right: .4em }
.rows { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }
td, th { padding: .25em .6em; border-bottom: 1px solid #e4e4e4; text-align: right; white-space: nowrap; vertical-align: top }
.text { text-align: left; white-space: normal } tbody { border-bottom: 1px solid #aaa }
.bar { width: 9em; text-align: left } .bar i { background: #0072b2 }
.better { color: #00694b; font-weight: 600 } .worse { color: #b42c00; font-weight: 600 }
)";

struct Series {
  Flags flags;  // Without those that go with the size.
  std::map<std::uint64_t, const Report::Measured*> by_size{};
  std::string label{};
};

struct Section {
  const Test* test;
  std::vector<Series> series{};
};

template <class Item, class Matches>
Item& find_or_add(std::vector<Item>& items, Matches matches, Item added) {
  const auto found = std::ranges::find_if(items, matches);
  return found != items.end() ? *found : items.emplace_back(std::move(added));
}

/// Returns the batch names that all runs of the series have.
std::vector<std::string> shared_names(const Series& series) {
  const auto& [size, first] = *series.by_size.begin();
  std::vector<std::string> names = names_beside_size(first->run->names, size);
  for (const auto& entry : series.by_size) {
    std::erase_if(names, [&](const std::string& name) {
      return std::ranges::count(entry.second->run->names, name) == 0;
    });
  }
  return names;
}

/// Names each series by its batch names, and by the flags that not all of the section's have.
void label(Section& section) {
  std::map<Flags::value_type, std::size_t> uses;
  for (const Series& series : section.series)
    for (const auto& flag : series.flags) ++uses[flag];
  for (Series& series : section.series) {
    std::vector<std::string> words;
    if (const auto names = shared_names(series); !names.empty()) words.push_back(join(names, "/"));
    for (const auto& flag : series.flags) {
      if (uses[flag] == section.series.size()) continue;
      words.push_back(flag.second.empty() ? flag.first : flag.first + ' ' + flag.second);
    }
    series.label = words.empty() ? std::string(section.test->name) : join(words, " ");
  }
}

std::vector<Section> group(std::span<const Report::Measured> all) {
  std::vector<Section> sections;
  for (const Report::Measured& each : all) {
    const Spec& spec = each.run->spec;
    Flags flags = spec.flags;
    for (const char* flag : {"-s", "-i", "-n", "-w", "-q", "--sweep"}) flags.erase(flag);
    Section& section = find_or_add(
        sections, [&](const Section& other) { return other.test == spec.test; }, {spec.test});
    const auto has_room = [&](const Series& other) {
      return other.flags == flags && !other.by_size.contains(spec.size);
    };
    find_or_add(section.series, has_room, {flags}).by_size[spec.size] = &each;
  }
  for (Section& section : sections) label(section);
  return sections;
}

std::string heading_of(const Test& test) {
  constexpr std::array apis{"the Node API", "UCP", "UCT"};
  return fmt::format("{} on {}", test.name, apis.at(static_cast<std::size_t>(test.api)));
}

std::string_view meaning_of_times(const Test& test) {
  if (test.api == Api::node) return "A time runs until the operation has completed at the peer.";
  return test.shape == Test::Shape::ping_pong ? "A time is half a round trip."
                                              : "A time runs from one operation to the next.";
}

/// Returns a plot of the times, one of the bandwidths, and their legend.
std::string plots(const Test& test, std::span<const Series> some) {
  // Within a window most operations are posted at once, so their median says little.
  const bool median = test.api == Api::node || test.shape == Test::Shape::ping_pong;
  std::vector<Curve> times;
  std::vector<Curve> bandwidths;
  std::string legend;
  bool compared = false;
  for (std::size_t i = 0; i < some.size(); ++i) {
    const Series& series = some[i];
    const bool has_earlier = std::ranges::any_of(
        series.by_size, [](const auto& entry) { return entry.second->run->earlier.has_value(); });
    compared = compared || has_earlier;
    for (const bool earlier : {true, false}) {
      if (earlier && !has_earlier) continue;
      const Curve empty{series.label + (earlier ? " (earlier)" : ""), colours.at(i), earlier};
      Curve& time = times.emplace_back(empty);
      Curve& bandwidth = bandwidths.emplace_back(empty);
      for (const auto& [size, measured] : series.by_size) {
        // A logarithmic axis has no place for size zero, which is only in the table.
        if (size == 0 || (earlier && !measured->run->earlier)) continue;
        const Figures& figures = earlier ? *measured->run->earlier : measured->figures;
        time.points.push_back({size, (median ? figures.p50 : figures.mean) * 1e6});
        bandwidth.points.push_back({size, figures.bytes_per_second / mebibyte});
      }
    }
    legend += fmt::format(R"(<li><i style="background:{}"></i>{})", colours.at(i),
                          markup_text(series.label));
  }
  return fmt::format("<div class=plots>{}{}</div><ul class=legend>{}{}</ul>\n",
                     plot(median ? "Median time" : "Mean time", "µs", times),
                     plot("Bandwidth", "MiB/s", bandwidths), legend,
                     compared ? "<li><small>The earlier runs are dashed.</small>" : "");
}

std::string change_cells(const Report::Measured& measured) {
  const Run& run = *measured.run;
  if (!run.earlier) return "<td><td>";
  const double change = run.change(measured.figures.mean);
  const char* const kind = change < -notable_change  ? " class=better"
                           : change > notable_change ? " class=worse"
                                                     : "";
  return fmt::format("<td>{:.3f}<td{}>{:+.1f}%", run.earlier->mean * 1e6, kind, 100 * change);
}

/// Returns what carried the series' runs, now and earlier.
std::string routes_of(const Series& series) {
  std::set<std::string> routes;
  for (const auto& [size, measured] : series.by_size) {
    routes.insert(measured->figures.route);
    const std::optional<Figures>& earlier = measured->run->earlier;
    if (earlier && earlier->route != measured->figures.route)
      routes.insert("was " + earlier->route);
  }
  return join({routes.begin(), routes.end()}, "; ");
}

/// If `longest_mean` is above 0, each row has a bar that shows its mean beside that one.
std::string table(const Section& section, bool compares, double longest_mean) {
  std::string html = fmt::format(
      "<div class=rows><table><tr><th class=text>Run<th>Size<th>p50, µs<th>p99, µs<th>p99.9, µs"
      "<th>Mean, µs{}{}<th>MiB/s<th>Per second\n",
      longest_mean > 0 ? "<th>" : "", compares ? "<th>Earlier mean<th>Change in time" : "");
  for (const Series& series : section.series) {
    html += "<tbody>";
    std::string head =
        fmt::format("<td class=text rowspan={}>{}<br><small>{}</small>", series.by_size.size(),
                    markup_text(series.label), markup_text(routes_of(series)));
    for (const auto& [size, measured] : series.by_size) {
      const Figures& figures = measured->figures;
      const std::uint64_t blocks = measured->run->spec.blocks;
      html += fmt::format("<tr>{}<td>{}{}<td>{:.3f}<td>{:.3f}<td>{:.3f}<td>{:.3f}",
                          std::exchange(head, {}), blocks > 1 ? fmt::format("{} × ", blocks) : "",
                          format_size(size), figures.p50 * 1e6, figures.p99 * 1e6,
                          figures.p999 * 1e6, figures.mean * 1e6);
      if (longest_mean > 0) {
        html += fmt::format(R"(<td class=bar><i style="width:{:.1f}%"></i>)",
                            100 * figures.mean / longest_mean);
      }
      html += fmt::format(
          "{}<td>{:.2f}<td>{}\n", compares ? change_cells(*measured) : "",
          figures.bytes_per_second / mebibyte,
          fmt::group_digits(static_cast<std::uint64_t>(std::round(figures.ops_per_second))));
    }
  }
  return html + "</table></div>\n";
}

std::string section_body(const Section& section, bool compares, bool open) {
  std::size_t rows = 0;
  double longest_mean = 0;
  for (const Series& series : section.series) {
    rows += series.by_size.size();
    for (const auto& entry : series.by_size)
      longest_mean = std::max(longest_mean, entry.second->figures.mean);
  }
  // With one size in each series there is no curve to draw.
  if (rows == section.series.size()) return table(section, compares, rows > 1 ? longest_mean : 0);
  std::string html;
  const std::span<const Series> all = section.series;
  const std::size_t pairs = (all.size() + colours.size() - 1) / colours.size();
  for (std::size_t i = 0; i < pairs; ++i) {
    const std::size_t first = all.size() * i / pairs;
    html += plots(*section.test, all.subspan(first, all.size() * (i + 1) / pairs - first));
  }
  return html + fmt::format("<details{}><summary>The figures of {} runs</summary>{}</details>\n",
                            open ? " open" : "", rows, table(section, compares, 0));
}

std::string missing_runs(std::span<const Report::Missing> missing) {
  if (missing.empty()) return {};
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [run, reason] : missing) by_reason[reason].push_back(run->title());
  std::string html = "<h2 id=missing>Not measured</h2>\n";
  for (const auto& [reason, titles] : by_reason) {
    html += fmt::format("<details{}><summary>{} {}: {}</summary><small>{}</small></details>\n",
                        missing.size() <= most_open_rows ? " open" : "", titles.size(),
                        titles.size() == 1 ? "run" : "runs", markup_text(reason),
                        markup_text(join(titles)));
  }
  return html;
}

std::string summary_of_changes(std::span<const Report::Measured> all) {
  std::vector<double> changes;
  for (const auto& [run, figures] : all)
    if (run->earlier) changes.push_back(run->change(figures.mean));
  return fmt::format(
      "Of {} runs in both, {} take less time and {} take more, by over {:.0f}%.", changes.size(),
      std::ranges::count_if(changes, [](double change) { return change < -notable_change; }),
      std::ranges::count_if(changes, [](double change) { return change > notable_change; }),
      100 * notable_change);
}

}  // namespace

std::string Report::page() const {
  std::string facts;
  const auto fact = [&](std::string_view name, const std::string& text) {
    facts += fmt::format("<dt>{}<dd>{}\n", name, markup_text(text));
  };
  fact("Date", date);
  fact("Client",
       fmt::format("{}, with Farpoint {} and UCX {}", client.host, version(), client.ucx));
  if (!server.host.empty()) fact("Server", fmt::format("{}, with UCX {}", server.host, server.ucx));
  fact("Runs", fmt::format("{} measured{}", measured.size(),
                           missing.empty() ? "" : fmt::format(", {} not", missing.size())));
  if (!compared_with.empty())
    fact("Compared with", compared_with + ". " + summary_of_changes(measured));

  const std::vector<Section> sections = group(measured);
  std::string links;
  std::string body;
  for (std::size_t i = 0; i < sections.size(); ++i) {
    const Test& test = *sections[i].test;
    links += fmt::format(R"(<a href="#test{}">{}</a> )", i, test.name);
    body += fmt::format(
        "<h2 id=test{}>{}</h2><p>{}</p>\n{}", i, heading_of(test), meaning_of_times(test),
        section_body(sections[i], !compared_with.empty(), measured.size() <= most_open_rows));
  }
  if (!missing.empty()) links += R"(<a href="#missing">Not measured</a>)";
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>farpoint perf on {}, {}</title>
<style>{}</style>
<h1>farpoint perf</h1>
<dl><dt>Command<dd><code>{}</code>
{}<dt>Units<dd>A MiB is 2<sup>20</sup> bytes. The command's own table has the same figures, and calls it a MB as ucx_perftest does.</dl>
<nav>{}</nav>
{}{}</html>
)",
                     markup_text(client.host), date, style, markup_text(command), facts,
                     sections.size() > 1 ? links : "", body, missing_runs(missing));
}

}  // namespace farpoint::tools::perf
