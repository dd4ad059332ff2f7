#include <array>
#include <map>
#include <memory>
#include <thread>

#include "commands.hpp"
#include "node/stats.hpp"
#include "table.hpp"
#include "target.hpp"

namespace farpoint::tools {
namespace {

struct StatArguments {
  VisitOptions visit;
  std::string name;
  bool json = false;
  bool prometheus = false;
  bool watch = false;
  std::optional<Duration> interval;
  std::optional<std::uint64_t> count;
};

using Cells = std::vector<std::string>;

Cells operator+(Cells left, const Cells& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Cells label_titles() { return {"PEER", "DIRECTION", "TRANSPORT", "DEVICES", "PATH"}; }

Cells label_cells(const Traffic& each) {
  const std::string devices =
      each.local_device.empty() ? "-" : each.local_device + '>' + each.remote_device;
  return {escape(each.peer), std::string(to_string(each.direction)), escape(each.transport),
          escape(devices), std::string(to_string(each.path))};
}

/// A histogram gives only a bound, and the cell says so.
std::string quantile_cell(const Latency& latency, double fraction) {
  const std::optional<Duration> bound = latency.quantile(fraction);
  if (!bound) return "-";
  if (*bound == Duration::max()) return ">" + format_duration(Latency::bound(Latency::buckets - 2));
  if (*bound >= std::chrono::milliseconds(1)) return "<=" + format_duration(*bound);
  return fmt::format("<={:.4g} us", std::chrono::duration<double, std::micro>(*bound).count());
}

Cells latency_cells(const Latency& latency) {
  return {quantile_cell(latency, 0.5), quantile_cell(latency, 0.99)};
}

std::string inbox_line(const Stats::Inbox& inbox) {
  return fmt::format("unread: notifications {}, messages {}, peer events {}, in all {}\n",
                     inbox.notifications, inbox.messages, inbox.peer_events,
                     format_size(inbox.bytes));
}

void print_stats(const Stats& stats) {
  std::vector<std::string> rails;
  for (const Stats::Rail& rail : stats.rails)
    rails.push_back(
        fmt::format("{} on {}{}", rail.transport, rail.device, rail.up ? "" : " (down)"));
  print("{}rails: {}\n", inbox_line(stats.inbox), rails.empty() ? "none" : escape(join(rails)));
  if (stats.traffic.empty()) return print("no traffic yet; an owner sees only what is carried\n");

  std::vector<Cells> rows{label_titles() + Cells{"SENT", "RECEIVED", "OPERATIONS", "IN FLIGHT",
                                                 "ERRORS", "P50", "P99"}};
  std::string notes;
  for (const Traffic& each : stats.traffic) {
    const Cells& row =
        rows.emplace_back(label_cells(each) +
                          Cells{format_size(each.bytes_sent), format_size(each.bytes_received),
                                std::to_string(each.operations), std::to_string(each.in_flight),
                                std::to_string(each.errors)} +
                          latency_cells(each.latency));
    const std::string title = fmt::format("{}, {}, {}", row[0], row[2], row[4]);
    if (each.direction == Traffic::Direction::outgoing)
      notes += fmt::format("{}: {}\n", title, escape(each.reason));
    if (!each.last_error.empty())
      notes += fmt::format("{}, last error: {}\n", title, escape(each.last_error));
  }
  print("{}{}{}", format_table(rows), notes.empty() ? "" : "\n", notes);
}

/// Returns what `now` has counted since `before`.
Traffic since(const Traffic& before, Traffic now) {
  constexpr std::array counters{&Traffic::bytes_sent, &Traffic::bytes_received,
                                &Traffic::operations, &Traffic::errors};
  // The node may have dropped the entry meanwhile, and begun it again.
  if (std::ranges::any_of(counters, [&](auto each) { return now.*each < before.*each; }))
    return now;
  for (const auto counter : counters) now.*counter -= before.*counter;
  for (std::size_t i = 0; i < Latency::buckets; ++i)
    now.latency.counts[i] -= std::min(now.latency.counts[i], before.latency.counts[i]);
  return now;
}

void print_rates(const Stats& before, const Stats& now, Duration time) {
  std::map<Cells, const Traffic*> earlier;
  for (const Traffic& each : before.traffic) earlier[label_cells(each)] = &each;
  const auto rate = [time](std::uint64_t count) {
    return static_cast<double>(count) / std::chrono::duration<double>(time).count();
  };
  const auto bytes = [&](std::uint64_t count) {
    return format_size(static_cast<std::uint64_t>(rate(count))) + "/s";
  };
  std::vector<Cells> rows{label_titles() + Cells{"SENT", "RECEIVED", "OPERATIONS", "IN FLIGHT",
                                                 "NEW ERRORS", "P50", "P99"}};
  for (const Traffic& each : now.traffic) {
    const Cells labels = label_cells(each);
    const auto known = earlier.find(labels);
    const Traffic added = known == earlier.end() ? each : since(*known->second, each);
    rows.push_back(labels +
                   Cells{bytes(added.bytes_sent), bytes(added.bytes_received),
                         fmt::format("{:.1f}/s", rate(added.operations)),
                         std::to_string(added.in_flight), std::to_string(added.errors)} +
                   latency_cells(added.latency));
  }
  print("over {}; {}{}\n", format_duration(time), inbox_line(now.inbox), format_table(rows));
}

void watch(const Endpoint& endpoint, const StatArguments& arguments) {
  const Duration interval = arguments.interval.value_or(std::chrono::seconds(1));
  Stats before = detail::peer_stats(endpoint).wait();
  Deadline read_at = Clock::now();
  for (std::uint64_t shown = 0; shown != arguments.count; ++shown) {
    std::this_thread::sleep_until(deadline_after(interval, read_at));
    Stats now = detail::peer_stats(endpoint).wait();
    const Deadline earlier = std::exchange(read_at, Clock::now());
    arguments.json ? print("{}\n", to_json(now)) : print_rates(before, now, read_at - earlier);
    before = std::move(now);
  }
}

void stat(const StatArguments& arguments) {
  if (arguments.prometheus && (arguments.json || arguments.watch))
    throw Error(errc::invalid_argument, "--prometheus goes with neither --json nor --watch");
  if ((arguments.interval || arguments.count) && !arguments.watch)
    throw Error(errc::invalid_argument, "--interval and --count need --watch");
  if (arguments.interval == Duration::zero())
    throw Error(errc::invalid_argument, "--interval must be longer than zero");
  const Connection connection(arguments.visit, arguments.name);
  if (arguments.watch) return watch(connection.endpoint, arguments);
  const Stats stats = detail::peer_stats(connection.endpoint).wait();
  if (arguments.json) return print("{}\n", to_json(stats));
  if (arguments.prometheus) return write_output(to_prometheus(stats));
  print_stats(stats);
}

}  // namespace

Command stat_command() {
  const auto arguments = std::make_shared<StatArguments>();
  Command command{
      .name = "stat",
      .summary = "Show what a node has moved, by peer, rail and path",
      .example = "farpoint stat decode",
      .options =
          {{"NODE", "", "The node to ask, by its name or as HOST:PORT", into(arguments->name)},
           {"--json", "", "Print one JSON object on one line", into(arguments->json)},
           {"--prometheus", "", "Print Prometheus's text format", into(arguments->prometheus)},
           {"--watch", "", "Go on, and show the rates of each interval", into(arguments->watch)},
           {"--interval", "TIME", "The interval of --watch (1s)",
            into(arguments->interval, parse_duration)},
           {"--count", "N", "End --watch after N intervals", into(arguments->count, parse_count)}},
      .run = [arguments] { stat(*arguments); },
  };
  add_visit_options(command, arguments->visit);
  return command;
}

}  // namespace farpoint::tools
