#include "perf/output.hpp"

#include <fmt/chrono.h>

#include "command.hpp"

namespace farpoint::tools::perf {
namespace {

constexpr std::string_view rule =
    "+--------------+--------------+----------+---------+---------+----------+----------+"
    "-----------+-----------+";

/// Quotes a cell if necessary, and keeps a spreadsheet from reading it as a formula.
std::string csv_cell(const std::string& name) {
  std::string text = without_controls(name);
  if (text.find_first_of("=+-@") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"") == std::string::npos) return text + ',';
  std::string cell = "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + "\",";
}

void print_json(const Run& run, const Results& results) {
  using Object = nlohmann::ordered_json;
  const auto add_figures = [](Object& object, const Figures& figures) {
    object["latency_us"] = {{"p50", figures.p50 * 1e6},
                            {"p99", figures.p99 * 1e6},
                            {"p99.9", figures.p999 * 1e6},
                            {"mean", figures.mean * 1e6}};
    object["bytes_per_second"] = figures.bytes_per_second;
    object["ops_per_second"] = figures.ops_per_second;
  };
  const Spec& spec = run.spec;
  Object result{{"test", spec.test->name},
                {"name", join(run.names, "/")},
                {"size", spec.size},
                {"blocks", spec.blocks},
                {"threads", spec.threads},
                {"memory", spec.heap ? "heap" : "allocate"},
                {"transport", results.route.transport},
                {"path", results.route.path},
                {"devices", results.route.devices},
                {"cpus", results.client.cpus},
                {"peer_cpus", results.server.cpus},
                {"host", results.client.host},
                {"peer_host", results.server.host},
                {"ucx", results.client.ucx},
                {"peer_ucx", results.server.ucx},
                {"date", date_now()},
                {"verified", spec.verifiable()},
                {"iterations", results.iterations * spec.threads},
                {"iterations_per_sample", results.iterations_per_sample}};
  add_figures(result, Figures::of(spec, results));
  if (run.earlier) {
    add_figures(result["earlier"], *run.earlier);
    result["time_change_percent"] = 100 * run.change(results.mean);
  }
  print("{}\n", result.dump(-1, ' ', true, Json::error_handler_t::replace));
}

/// Returns, for example, `mean 1.00 us -> 900 ns, 10.0% less time`.
std::string comparison(const Run& run, const Figures& now) {
  if (!run.earlier) return "no earlier run";
  const double change = run.change(now.mean);
  return fmt::format("mean {} -> {}, {:.1f}% {} time{}", format_seconds(run.earlier->mean),
                     format_seconds(now.mean), 100 * std::abs(change), change < 0 ? "less" : "more",
                     run.earlier->route == now.route ? "" : "; was " + escape(run.earlier->route));
}

}  // namespace

std::string date_now() { return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))); }

void Printer::begin(const Run& run) {
  if (style_.format == Format::json) return;
  const bool first = !std::exchange(headed_, true);
  if (first && style_.format == Format::csv) {
    for (const std::string& column : style_.name_columns) write_output(csv_cell(column));
    print(
        "iterations,{:.1f}_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_"
        "mr{}\n",
        style_.rank, style_.compares ? ",earlier_overall_lat,time_change_percent" : "");
  } else if (first) {
    print("+{0:-<14}+{0:-<14}+{0:-<30}+{0:-<21}+{0:-<23}+\n", "");
    print(
        "|{0:14}|{0:14}|{1:>15} (usec){0:8}|   bandwidth (MB/s)  |  message rate (msg/s) |\n{2}\n",
        "", run.spec.test->times, rule);
    print(
        "|{:>9}     | # iterations | {:4.1f}%ile | average | overall |  average |  overall |"
        "  average  |  overall  |\n{}\n",
        style_.final_only ? "Test" : "Stage", style_.rank, rule);
  }
  if (style_.format == Format::table && !style_.final_only && !run.names.empty()) {
    const std::string name = "+" + without_controls(join(run.names, "/"));
    print("{}{}\n", name, rule.substr(std::min(name.size(), rule.size())));
  }
}

std::string Printer::row(std::string_view stage, const Run& run, const Results& results) const {
  const Spec& spec = run.spec;
  const bool csv = style_.format == Format::csv;
  std::string head(stage);
  if (csv) {
    head.clear();
    for (const std::string& name : run.names) head += csv_cell(name);
  }
  const auto count = [&](double value) {
    const auto whole = static_cast<std::uint64_t>(std::round(value));
    return style_.groups_digits && !csv ? fmt::format("{}", fmt::group_digits(whole))
                                        : std::to_string(whole);
  };
  const double recent_rate = spec.threads / results.recent_mean;
  const double rate = spec.threads / results.mean;
  const double mebibytes = static_cast<double>(spec.size * spec.blocks) / mebibyte;
  const std::string iterations = count(static_cast<double>(results.iterations * spec.threads));
  // A long name takes the room before the count, so that the columns stay in line if they can.
  constexpr std::size_t first_columns = 28;
  if (!csv) head.resize(std::max(head.size() + 1, first_columns - iterations.size()), ' ');
  return fmt::format(
      fmt::runtime(csv ? "{}{},{:.3f},{:.3f},{:.3f},{:.2f},{:.2f},{},{}"
                       : "{}{} {:10.3f} {:9.3f} {:9.3f} {:11.2f} {:10.2f} {:>11} {:>11}"),
      head, iterations, results.percentile(style_.rank) * 1e6, results.recent_mean * 1e6,
      results.mean * 1e6, recent_rate * mebibytes, rate * mebibytes, count(recent_rate),
      count(rate));
}

std::string Printer::compared_cells(const Run& run, const Results& results) const {
  if (!style_.compares || style_.format != Format::csv) return {};
  if (!run.earlier) return ",,";
  return fmt::format(",{:.3f},{:.1f}", run.earlier->mean * 1e6, 100 * run.change(results.mean));
}

void Printer::progress(const Run& run, const Results& results) const {
  if (style_.format != Format::json && !style_.final_only)
    print("{}{}\n", row("[running]", run, results), compared_cells(run, results));
}

void Printer::result(const Run& run, const Results& results) const {
  if (style_.format == Format::json) return print_json(run, results);
  if (style_.format == Format::csv)
    return print("{}{}\n", row("", run, results), compared_cells(run, results));
  const Figures figures = Figures::of(run.spec, results);
  if (style_.final_only) {
    return print("{}{}\n", row(without_controls(join(run.names, "/")), run, results),
                 style_.compares ? "  " + comparison(run, figures) : "");
  }
  // These come before the final row, because scripts expect that row to be the last line.
  print("| {} x {} over {}; p50 {}, p99 {}, p99.9 {}; data {}\n", run.spec.blocks,
        format_size(run.spec.size), escape(figures.route), format_seconds(figures.p50),
        format_seconds(figures.p99), format_seconds(figures.p999),
        run.spec.verifiable() ? "verified" : "not verified");
  if (style_.compares) print("| {}\n", comparison(run, figures));
  print("{}\n", row("Final:", run, results));
}

}  // namespace farpoint::tools::perf
