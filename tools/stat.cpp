#include <array>
#include <memory>

#include "commands.hpp"
#include "node/stats.hpp"
#include "node_options.hpp"
#include "table.hpp"

namespace farpoint::tools {
namespace {

struct StatArguments {
  NodeOptions node;
  std::string name;
  bool json = false;
  bool prometheus = false;
};

void print_stats(const Stats& stats) {
  std::vector<std::string> rails;
  for (const Stats::Rail& rail : stats.rails)
    rails.push_back(
        fmt::format("{} on {}{}", rail.transport, rail.device, rail.up ? "" : " (down)"));
  print("rails: {}\n", rails.empty() ? "none" : escape(join(rails)));
  if (stats.traffic.empty()) return print("no traffic yet; an owner sees only what is carried\n");

  std::vector<std::vector<std::string>> rows{{"PEER", "DIRECTION", "TRANSPORT", "DEVICES", "PATH",
                                              "SENT", "RECEIVED", "OPERATIONS", "IN FLIGHT",
                                              "ERRORS"}};
  std::string notes;
  for (const Traffic& each : stats.traffic) {
    const std::string devices =
        each.local_device.empty() ? "-" : each.local_device + '>' + each.remote_device;
    const std::vector<std::string>& row = rows.emplace_back(std::vector<std::string>{
        escape(each.peer), std::string(to_string(each.direction)), escape(each.transport),
        escape(devices), std::string(to_string(each.path)), format_size(each.bytes_sent),
        format_size(each.bytes_received), std::to_string(each.operations),
        std::to_string(each.in_flight), std::to_string(each.errors)});
    const std::string title = fmt::format("{}, {}, {}", row[0], row[2], row[4]);
    if (each.direction == Traffic::Direction::outgoing)
      notes += fmt::format("{}: {}\n", title, escape(each.reason));
    if (!each.last_error.empty())
      notes += fmt::format("{}, last error: {}\n", title, escape(each.last_error));
  }
  print("{}{}{}", format_table(rows), notes.empty() ? "" : "\n", notes);
}

void stat(const StatArguments& arguments) {
  if (arguments.json && arguments.prometheus)
    throw Error(errc::invalid_argument, "give either --json or --prometheus");
  const Stats stats =
      detail::peer_stats(Connection(arguments.node, arguments.name).endpoint).wait();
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
      .options = {{"NODE", "", "The node to ask, by its name or as HOST:PORT",
                   into(arguments->name)},
                  {"--json", "", "Print one JSON object on one line", into(arguments->json)},
                  {"--prometheus", "", "Print Prometheus's text format",
                   into(arguments->prometheus)}},
      .run = [arguments] { stat(*arguments); },
  };
  add_node_options(command, arguments->node);
  return command;
}

}  // namespace farpoint::tools
