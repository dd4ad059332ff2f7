#include "perf/output.hpp"

#include "command.hpp"

namespace farpoint::tools::perf {
namespace {

constexpr std::string_view rule =
    "+--------------+--------------+----------+---------+---------+----------+----------+"
    "-----------+-----------+";

double rate_of(const Spec& spec, double mean) { return spec.threads / mean; }

double bandwidth_of(const Spec& spec, double mean) {
  return rate_of(spec, mean) * static_cast<double>(spec.size * spec.blocks);
}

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
  const Spec& spec = run.spec;
  const Outcome outcome(run, results);
  const nlohmann::ordered_json result{{"test", spec.test->name},
                                      {"name", join(run.names, "/")},
                                      {"size", spec.size},
                                      {"blocks", spec.blocks},
                                      {"threads", spec.threads},
                                      {"memory", spec.heap ? "heap" : "allocate"},
                                      {"transport", results.route.transport},
                                      {"path", results.route.path},
                                      {"devices", results.route.devices},
                                      {"cpus", results.cpus},
                                      {"peer_cpus", results.peer_cpus},
                                      {"verified", spec.verifiable()},
                                      {"iterations", results.iterations * spec.threads},
                                      {"iterations_per_sample", results.iterations_per_sample},
                                      {"latency_us",
                                       {{"p50", outcome.p50 * 1e6},
                                        {"p99", outcome.p99 * 1e6},
                                        {"p99.9", outcome.p999 * 1e6},
                                        {"mean", outcome.mean * 1e6}}},
                                      {"bytes_per_second", outcome.bytes_per_second},
                                      {"ops_per_second", outcome.ops_per_second}};
  print("{}\n", result.dump(-1, ' ', true, Json::error_handler_t::replace));
}

}  // namespace

Outcome::Outcome(const Run& run, const Results& results)
    : title(run.spec.test->name),
      size(run.spec.size),
      p50(results.percentile(50)),
      p99(results.percentile(99)),
      p999(results.percentile(99.9)),
      mean(results.mean),
      ops_per_second(rate_of(run.spec, mean)),
      bytes_per_second(bandwidth_of(run.spec, mean)) {
  std::vector<std::string> names = run.names;
  if (run.spec.flags.contains("--sweep")) names.pop_back();
  if (run.spec.blocks > 1) title += fmt::format(" of {} blocks", run.spec.blocks);
  if (!names.empty()) title = fmt::format("{} ({})", join(names, "/"), title);
  const UsedRoute& taken = results.route;
  route = fmt::format("{}{}, path {}", taken.transport,
                      taken.devices.empty() ? "" : " on " + join(taken.devices), taken.path);
}

void Printer::begin(const Run& run) {
  if (style_.format == Format::json) return;
  const bool first = !std::exchange(headed_, true);
  if (first && style_.format == Format::csv) {
    for (const std::string& column : style_.name_columns) write_output(csv_cell(column));
    print(
        "iterations,{:.1f}_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_"
        "mr\n",
        style_.rank);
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

void Printer::row(std::string_view stage, const Run& run, const Results& results) const {
  constexpr double megabyte = 1 << 20;
  const Spec& spec = run.spec;
  std::string head(stage);
  if (style_.format == Format::csv) {
    head.clear();
    for (const std::string& name : run.names) head += csv_cell(name);
  }
  write_output(fmt::format(
      fmt::runtime(
          style_.format == Format::csv
              ? "{}{},{:.3f},{:.3f},{:.3f},{:.2f},{:.2f},{:.0f},{:.0f}\n"
              : "{:<10}{:18} {:10.3f} {:9.3f} {:9.3f} {:11.2f} {:10.2f} {:11.0f} {:11.0f}\n"),
      head, results.iterations * spec.threads, results.percentile(style_.rank) * 1e6,
      results.recent_mean * 1e6, results.mean * 1e6,
      bandwidth_of(spec, results.recent_mean) / megabyte,
      bandwidth_of(spec, results.mean) / megabyte, rate_of(spec, results.recent_mean),
      rate_of(spec, results.mean)));
}

void Printer::progress(const Run& run, const Results& results) const {
  if (style_.format != Format::json && !style_.final_only) row("[running]", run, results);
}

void Printer::result(const Run& run, const Results& results) const {
  if (style_.format == Format::json) return print_json(run, results);
  if (style_.format == Format::csv || style_.final_only)
    return row(without_controls(join(run.names, "/")), run, results);
  // This comes before the final row, because scripts expect that row to be the last line.
  const Outcome outcome(run, results);
  print("| {} x {} over {}; p50 {}, p99 {}, p99.9 {}; data {}\n", run.spec.blocks,
        format_size(outcome.size), escape(outcome.route), format_seconds(outcome.p50),
        format_seconds(outcome.p99), format_seconds(outcome.p999),
        run.spec.verifiable() ? "verified" : "not verified");
  row("Final:", run, results);
}

}  // namespace farpoint::tools::perf
