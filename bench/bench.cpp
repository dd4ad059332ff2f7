#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>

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
      std::erase_if(row.goals, [](const Goal& goal) { return goal.target == 0; });
  }
  std::erase_if(rows, [&](const Row& row) {
    const auto in_name = [&](const std::string& pattern) {
      return row.name.find(pattern) != std::string::npos;
    };
    return (!patterns.empty() && std::ranges::none_of(patterns, in_name)) ||
           (arguments.targets_only && row.goals.empty() && row.limit == 0);
  });
  if (rows.empty()) {
    throw make_error(errc::invalid_argument, "no row matches {}; names look like {}",
                     quote(arguments.filter), quote(all_rows("")[2].name));
  }
  return rows;
}

/// The peers listen on whatever interface they find.
void require_loopback_alone() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list the interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owned(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if ((each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    throw make_error(
        errc::invalid_argument,
        "{} is up, and the peers need a network with loopback alone; use ./dev bench --peers",
        each->ifa_name);
  }
}

void print_line(std::string_view name, std::string_view note, std::string_view cost,
                std::string_view bandwidth, std::string_view rest) {
  print("{:<32} {:<7} {:>9} {:>10}  {}\n", name, note, cost, bandwidth, rest);
}

struct Tally {
  std::string verdict(bool met) {
    missed += met ? 0 : 1;
    return met ? "met" : "MISSED";
  }

  int missed = 0;
  int failed = 0;
  std::vector<Ratio> ratios;
};

void run_row(const Row& row, int rounds, Tally& tally) {
  std::vector<std::unique_ptr<Contender>> contenders;
  contenders.push_back(row.make());
  for (const Goal& goal : row.goals) contenders.push_back(goal.make());
  const std::vector<Standing> standings =
      race(contenders, row.operation, rounds, {.warm_up = 15ms, .duration = 75ms});

  const auto cost = [&](double value) {
    return row.counts_instructions ? three_digits(value) + " instr" : format_seconds(value);
  };
  const auto show = [&](const std::string& name, const Standing& standing,
                        const std::string& rest) {
    const double median = standing.cost.median;
    print_line(name, standing.note, cost(median),
               row.bytes != 0 ? format_bandwidth(static_cast<double>(row.bytes) / median) : "",
               rest);
  };
  const Spread& own = standings[0].cost;
  std::string rest = fmt::format("[{} to {}]", cost(own.least), cost(own.most));
  if (row.limit > 0)
    rest = fmt::format("{:<22} target {}: {}", rest, cost(row.limit),
                       tally.verdict(own.median <= row.limit));
  show(row.name, standings[0], rest);

  for (std::size_t i = 0; i < row.goals.size(); ++i) {
    const Goal& goal = row.goals[i];
    const Standing& standing = standings[i + 1];
    if (!standing.failure.empty()) {
      ++tally.failed;
      print("    {} did not run: {}\n", goal.yardstick, without_controls(standing.failure));
      continue;
    }
    const Spread& ratio = standing.ratio;
    rest = fmt::format("{}x [{} to {}]", three_digits(ratio.median), three_digits(ratio.least),
                       three_digits(ratio.most));
    if (goal.target > 0)
      rest = fmt::format("{:<22} target {:.3g}x: {}", rest, goal.target,
                         tally.verdict(ratio.median >= goal.target));
    show("    " + goal.yardstick, standing, rest);
    if (goal.target > 0 || goal.yardstick == "NIXL" || goal.yardstick == "Mooncake")
      tally.ratios.push_back({row.name, goal.yardstick, ratio, goal.target});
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
  Tally tally;
  for (const Row& row : rows) run_row(row, static_cast<int>(arguments.rounds), tally);
  if (!arguments.svg.empty()) {
    const std::string picture = chart(tally.ratios, "UCX " + ucp::version());
    OutputFile file(arguments.svg);
    file.write(std::as_bytes(std::span(picture)));
    file.commit();
  }
  if (tally.failed > 0)
    throw std::runtime_error(fmt::format("yardsticks that did not run: {}", tally.failed));
  if (tally.missed > 0 && !arguments.report_only)
    throw std::runtime_error(fmt::format("targets missed: {}", tally.missed));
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
                   "Add NIXL and Mooncake from this Python, as ./dev bench --peers does",
                   into(arguments.python)},
                  {"--svg", "FILE", "Draw the targets and the peers", into(arguments.svg)},
                  {"--report-only", "", "A missed target is no failure",
                   into(arguments.report_only)}},
      .run = [&] { bench(arguments); },
  };
  return run_program(program, {}, argc, argv);
}
