#include <algorithm>

#include "command.hpp"
#include "race.hpp"

namespace farpoint::tools {
namespace {

using namespace std::chrono_literals;

struct Goal {
  Yardstick yardstick;
  /// The least ratio; zero where the figure is for information.
  double target = 0;
};

struct Row {
  Reach reach;
  Operation operation;
  std::uint64_t blocks;
  std::uint64_t size;
  std::vector<Goal> goals;
};

std::vector<Row> all_rows() {
  using enum Reach;
  using enum Operation;
  using enum Yardstick;
  constexpr std::uint64_t k = 1024;
  return {
      {same_host, put, 1, 8, {{plain_ucp, 100}}},
      {same_host, put, 256, 4 * k, {{memcpy, 0.8}, {plain_ucp}}},
      {same_host, get, 256, 4 * k, {{memcpy}, {plain_ucp}}},
      {same_host, put, 64, 64 * k, {{memcpy}}},
      {same_host, put, 1, 16 * k * k, {{memcpy}}},
      {same_host, ping_pong, 1, 8, {{bare_socket}}},
      {same_host, post, 100'000, 256, {}},
      {same_host_heap, put, 256, 4 * k, {{memcpy}, {plain_ucp}}},
      {same_host_heap, get, 256, 4 * k, {{memcpy}}},
      {same_host_heap, put, 1, 16 * k * k, {{memcpy}}},
      {tcp, put, 1, 8, {{plain_ucp}, {bare_socket}}},
      {tcp, put, 256, 4 * k, {{plain_ucp, 4}, {bare_socket}}},
      {tcp, get, 256, 4 * k, {{plain_ucp}, {bare_socket}}},
      {tcp, put, 1024, 256, {{plain_ucp, 15}, {bare_socket}}},
      {tcp, get, 1024, 256, {{plain_ucp}, {bare_socket}}},
      {tcp, put, 64, 64 * k, {{plain_ucp}, {bare_socket}}},
      {tcp, put, 1, 16 * k * k, {{plain_ucp}, {bare_socket}}},
      {tcp, get, 1, 16 * k * k, {{bare_socket}}},
      {tcp, put_each, 1024, 64, {{plain_ucp}}},
      {tcp, ping_pong, 1, 8, {{bare_socket}}},
      {tcp, post, 100'000, 256, {}},
  };
}

std::string name_of(const Row& row) {
  // In the order of Reach and of Operation.
  constexpr std::array reaches{"shm", "heap", "tcp"};
  constexpr std::array operations{"put", "get", "fadd", "stream", "ping-pong", "build+post"};
  return fmt::format("{} {} {}{}", reaches.at(static_cast<std::size_t>(row.reach)),
                     operations.at(static_cast<std::size_t>(row.operation)),
                     row.blocks > 1 ? fmt::format("{} x ", row.blocks) : "", format_size(row.size));
}

struct Arguments {
  std::string filter;
  bool targets_only = false;
  std::uint64_t rounds = 7;
};

std::vector<Row> select_rows(const Arguments& arguments) {
  const std::vector<std::string> patterns = split_list(arguments.filter);
  std::vector<Row> rows = all_rows();
  std::erase_if(rows, [&](const Row& row) {
    const auto in_name = [&](const std::string& pattern) {
      return name_of(row).find(pattern) != std::string::npos;
    };
    return (!patterns.empty() && std::ranges::none_of(patterns, in_name)) ||
           (arguments.targets_only &&
            std::ranges::none_of(row.goals, [](const Goal& goal) { return goal.target > 0; }));
  });
  if (rows.empty()) {
    throw make_error(errc::invalid_argument, "no row matches {}; names look like {}",
                     quote(arguments.filter), quote(name_of(all_rows()[1])));
  }
  return rows;
}

void print_line(std::string_view name, std::string_view path, std::string_view time,
                std::string_view bandwidth, std::string_view rest) {
  print("{:<30} {:<7} {:>8} {:>10}  {}\n", name, path, time, bandwidth, rest);
}

/// Gives the number of targets missed.
int run_row(const Row& row, int rounds) {
  std::vector<Yardstick> yardsticks;
  yardsticks.reserve(row.goals.size());
  for (const Goal& goal : row.goals) yardsticks.push_back(goal.yardstick);
  const Race race(Workload::strided(row.blocks, row.size), row.reach, yardsticks);
  race.prepare(row.operation);
  const Result result = race.run(row.operation, rounds, {.warm_up = 15ms, .duration = 75ms});

  const bool moves_bulk = row.blocks * row.size > 8 && row.operation != Operation::post;
  const auto bandwidth = [&](const Spread& seconds) {
    return moves_bulk
               ? format_bandwidth(static_cast<double>(row.blocks * row.size) / seconds.median)
               : "";
  };
  print_line(name_of(row), to_string(race.route().path), format_seconds(result.seconds.median),
             bandwidth(result.seconds),
             fmt::format("[{} to {}]", format_seconds(result.seconds.least),
                         format_seconds(result.seconds.most)));
  int missed = 0;
  for (std::size_t i = 0; i < row.goals.size(); ++i) {
    const auto& [seconds, ratio] = result.rivals[i];
    const auto& [yardstick, target] = row.goals[i];
    std::string verdict = fmt::format("{}x [{} to {}]", three_digits(ratio.median),
                                      three_digits(ratio.least), three_digits(ratio.most));
    if (target > 0) {
      const bool met = ratio.median >= target;
      missed += met ? 0 : 1;
      verdict = fmt::format("{:<22} target {}x: {}", verdict, target, met ? "met" : "MISSED");
    }
    print_line(fmt::format("    {}", to_string(yardstick)), "", format_seconds(seconds.median),
               bandwidth(seconds), verdict);
  }
  return missed;
}

void bench(const Arguments& arguments) {
  if (arguments.rounds < 1 || arguments.rounds > 1000) {
    throw Error(errc::invalid_argument, "--rounds must be from 1 to 1000");
  }
  const std::vector<Row> rows = select_rows(arguments);
  print(
      "{}\nMedians of {} interleaved rounds, [least to most]. A time is one iteration with remote "
      "completion.\nA ratio is Farpoint's speed over the yardstick's.\n\n",
      describe_conditions(), arguments.rounds);
  print_line("row", "path", "time", "bandwidth", "ratio and spread");
  int missed = 0;
  for (const Row& row : rows) missed += run_row(row, static_cast<int>(arguments.rounds));
  if (missed > 0) throw std::runtime_error(fmt::format("targets missed: {}", missed));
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
                  {"--targets", "", "Only rows that have a target", into(arguments.targets_only)},
                  {"--rounds", "N", "Turns for each contender (default: 7)",
                   into(arguments.rounds, parse_count)}},
      .run = [&] { bench(arguments); },
  };
  return run_program(program, {}, argc, argv);
}
