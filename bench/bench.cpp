
#include <net/if.h>

#include <algorithm>

#include "base/network.hpp"
#include "command.hpp"
#include "farpoint/ucp/context.hpp"
#include "files.hpp"
#include "rows.hpp"

namespace farpoint::tools {
namespace {

using namespace std::chrono_literals;

struct Arguments {
  std::string filter;
  std::string python;
  std::string svg;
  bool targets_only = false;
  bool report_only = false;
  std::uint64_t rounds = 7;
};

std::vector<Row> select_rows(const Arguments& arguments) {
  const std::vector<std::string> patterns = split_list(arguments.filter);
  std::vector<Row> rows = all_rows(arguments.python);
  for (Row& row : rows) {
    if (arguments.targets_only)
      std::erase_if(row.baselines, [](const Baseline& baseline) { return baseline.target == 0; });
  }
  std::erase_if(rows, [&](const Row& row) {
    const auto in_name = [&](const std::string& pattern) {
      return row.name.find(pattern) != std::string::npos;
    };
    return (!patterns.empty() && std::ranges::none_of(patterns, in_name)) ||
           (arguments.targets_only && row.baselines.empty() && row.limit == 0);
  });
  if (rows.empty()) {
    throw make_error(errc::invalid_argument, "no row matches {}; names look like {}",
                     quote(arguments.filter), quote(all_rows("")[2].name));
  }
  return rows;
}

/// NIXL and Mooncake listen on any interface that they find, so no other may have an IP address.
void require_loopback_alone() {
  for (const InterfaceAddress& each : interface_addresses()) {
    if ((each.flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    throw make_error(
        errc::invalid_argument,
        "{} is up, and the peers need a network with loopback alone; use ./dev bench --peers",
        each.interface);
  }
}

void print_line(std::string_view name, std::string_view note, std::string_view cost,
                std::string_view bandwidth, std::string_view rest) {
  print("{:<32} {:<7} {:>9} {:>10}  {}\n", name, note, cost, bandwidth, rest);
}

struct Totals {
  std::string verdict(bool met) {
    missed += met ? 0 : 1;
    return met ? "met" : "MISSED";
  }

  int missed = 0;
  int failed = 0;
  std::vector<Ratio> ratios;
};

void run_row(const Row& row, int rounds, Totals& totals) {
  std::vector<std::unique_ptr<Contender>> contenders;
  contenders.push_back(row.make());
  for (const Baseline& baseline : row.baselines) contenders.push_back(baseline.make());
  const std::vector<Measurement> measurements =
      compare(contenders, row.operation, rounds, {.warm_up = 15ms, .duration = 75ms});

  const auto cost = [&](double value) {
    return row.counts_instructions ? three_digits(value) + " instr" : format_seconds(value);
  };
  const auto show = [&](const std::string& name, const Measurement& measurement,
                        const std::string& rest) {
    const double median = measurement.cost.median;
    print_line(name, measurement.note, cost(median),
               row.bytes != 0 ? format_bandwidth(static_cast<double>(row.bytes) / median) : "",
               rest);
  };
  const Spread& own = measurements[0].cost;
  std::string rest = fmt::format("[{} to {}]", cost(own.least), cost(own.most));
  if (row.limit > 0)
    rest = fmt::format("{:<22} target {}: {}", rest, cost(row.limit),
                       totals.verdict(own.median <= row.limit));
  show(row.name, measurements[0], rest);

  for (std::size_t i = 0; i < row.baselines.size(); ++i) {
    const Baseline& baseline = row.baselines[i];
    const Measurement& measurement = measurements[i + 1];
    if (!measurement.failure.empty()) {
      ++totals.failed;
      print("    {} did not run: {}\n", baseline.name, without_controls(measurement.failure));
      continue;
    }
    const Spread& ratio = measurement.ratio;
    rest = fmt::format("{}x [{} to {}]", three_digits(ratio.median), three_digits(ratio.least),
                       three_digits(ratio.most));
    if (baseline.target > 0)
      rest = fmt::format("{:<22} target {:.3g}x: {}", rest, baseline.target,
                         totals.verdict(ratio.median >= baseline.target));
    show("    " + baseline.name, measurement, rest);
    if (baseline.target > 0 || baseline.name == "NIXL" || baseline.name == "Mooncake")
      totals.ratios.push_back({row.name, baseline.name, ratio, baseline.target});
  }
}

void bench(const Arguments& arguments) {
  if (arguments.rounds < 1 || arguments.rounds > 1000)
    throw Error(errc::invalid_argument, "--rounds must be from 1 to 1000");
  const std::vector<Row> rows = select_rows(arguments);
  if (!arguments.python.empty()) require_loopback_alone();
  print(
      "{}\nMedians of {} interleaved rounds, [least to most]. A time is one iteration with remote "
      "completion.\nA ratio is Farpoint's speed over the yardstick's.\n",
      describe_conditions(), arguments.rounds);
  if (!arguments.python.empty())
    print("NIXL and Mooncake are called from Python, whose overhead shows in the rows of 8 B.\n");
  print("\n");
  print_line("row", "path", "time", "bandwidth", "ratio and spread");
  Totals totals;
  for (const Row& row : rows) run_row(row, static_cast<int>(arguments.rounds), totals);
  if (!arguments.svg.empty()) {
    const std::string picture = chart(totals.ratios, "UCX " + ucp::version());
    OutputFile file(arguments.svg);
    file.write(std::as_bytes(std::span(picture)));
    file.commit();
  }
  if (totals.failed > 0)
    throw std::runtime_error(fmt::format("yardsticks that did not run: {}", totals.failed));
  if (totals.missed > 0 && !arguments.report_only)
    throw std::runtime_error(fmt::format("targets missed: {}", totals.missed));
}

}  // namespace
}  // namespace farpoint::tools

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  Arguments arguments;
  const Command program{
      .name = "bench",
      .summary = "Measures Farpoint and its yardsticks in turn; fails if a target is missed.",
      .example = "bench --filter 'tcp put,ping-pong'",
      .options = {{"--filter", "LIST", "Only rows whose name contains one of these",
                   into(arguments.filter)},
                  {"--targets", "", "Only the yardsticks that have a target",
                   into(arguments.targets_only)},
                  {"--rounds", "N", "Turns for each contender (default: 7)",
                   into(arguments.rounds, parse_count)},
                  {"--python", "PROGRAM",
                   "Add NIXL, Mooncake and the rows from Python, as ./dev bench --peers does",
                   into(arguments.python)},
                  {"--svg", "FILE", "Draw the targets and the peers", into(arguments.svg)},
                  {"--report-only", "", "Do not fail on a missed target",
                   into(arguments.report_only)}},
      .run = [&] { bench(arguments); },
  };
  return run_program(program, {}, argc, argv);
}
