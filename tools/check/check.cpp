// `farpoint check`: its arguments, and how its two sides meet.

#include <unistd.h>

#include <thread>

#include "base/network.hpp"
#include "check/agent.hpp"
#include "check/report.hpp"
#include "check/trial.hpp"
#include "commands.hpp"
#include "membership/names.hpp"
#include "node/settings.hpp"
#include "node_options.hpp"

namespace farpoint::tools::check {
namespace {

using namespace std::chrono_literals;

constexpr int check_protocol = 1;

struct CheckArguments {
  NodeOptions node;
  std::string peer;
  std::string serve;
  Duration time_limit = 55s;
  bool json = false;
};

/// The workers' nodes meet by their cards, so the job never sees them come or die. A single port
/// is the meeting node's, and they take a free one.
NodeOptions for_workers(const NodeOptions& given) {
  NodeOptions options = detail::with_defaults(given);
  options.rendezvous = "none";
  if (const auto listen = parse_host_ports(options.listen);
      listen && listen->port != 0 && listen->port == listen->last_port) {
    options.listen = listen->host;
  }
  std::vector<std::string> hosts;
  for (const std::string& address : split_list(options.advertise)) {
    const std::string host = parse_host_ports(address).value_or(HostPorts{}).host;
    if (!host.empty()) hosts.push_back(host);
  }
  options.advertise = join(hosts, ",");
  return options;
}

/// The two commands talk over a socket, so that they can report an RDMA fabric that fails.
NodeOptions for_meeting(NodeOptions options, std::string name) {
  require_store_or_token(options);
  options.name = std::move(name);
  options.timeout = std::max<Duration>(timeout_of(options), 30s);
  options.transports = uses_network(options) ? "shm,tcp" : "shm";
  options.path = Path::automatic;
  return options;
}

void serve_check(const CheckArguments& arguments) {
  const Agent agent(for_workers(arguments.node));
  const std::unique_ptr<perf::Control> client =
      perf::await_client(for_meeting(arguments.node, arguments.serve),
                         [&] { print("ready as {}\n", escape(arguments.serve)); });
  if (client->receive().value("check", 0) != check_protocol) {
    const Error error(errc::incompatible_peer, "the two sides are not the same farpoint check");
    client->fail(error);
    throw Error(error);
  }
  for (;;) {
    // The other side may work alone for longer than a timeout. Its death ends this wait too.
    while (!client->ready()) std::this_thread::sleep_for(500us);
    const Json request = client->receive();
    if (request.contains("summary"))
      return print("checked: {}\n", escape(request.at("summary").get<std::string>()));
    agent.control().send(request);
    client->send(agent.control().receive());
  }
}

/// Shows on a terminal which way is being tried. Empty text clears the line.
void show_progress(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) std::fprintf(stderr, "\r\x1b[K%s", text.c_str());
}

Report run_ways(const CheckArguments& arguments, const perf::Control& local,
                const perf::Control& remote) {
  // A node's usual timeout would let two dead NICs use up the whole time.
  const bool timeout_given = arguments.node.timeout || !environment("FARPOINT_TIMEOUT").empty();
  const auto start = Clock::now();
  const Sides sides{local, remote, timeout_given ? timeout_of(arguments.node) : 5s,
                    deadline_after(arguments.time_limit)};
  const auto [here, there] = describe_sides(sides);
  const Path path = detail::with_defaults(arguments.node).path.value_or(Path::automatic);
  Report report{here, arguments.peer.empty() ? std::nullopt : std::optional(there),
                plan_check(here, there, path)};
  for (std::size_t i = 0; i < report.ways.size(); ++i) {
    Way& way = report.ways[i];
    show_progress(escape(fmt::format("Checking {} of {}: {} {}", i + 1, report.ways.size(),
                                     way.transport, way.nic)));
    try_way(sides, way);
  }
  show_progress("");
  report.took = Clock::now() - start;
  return report;
}

Report check_alone(const CheckArguments& arguments) {
  const Agent local(for_workers(arguments.node));
  const Agent remote(for_workers(arguments.node));
  return run_ways(arguments, local.control(), remote.control());
}

Report check_with_peer(const CheckArguments& arguments) {
  detail::check_name("node", arguments.peer);
  const Agent local(for_workers(arguments.node));
  const NodeOptions options =
      for_dialling(for_meeting(arguments.node, fmt::format("check-{:012x}", random_id() >> 16U)));
  std::unique_ptr<perf::Control> server;
  try {
    server = perf::connect_to_server(options, arguments.peer);
  } catch (const Error& error) {
    throw make_error(error.code(), "{}; `farpoint check --serve NODE` must run on the other host",
                     error.what());
  }
  server->send({{"check", check_protocol}});
  Report report = run_ways(arguments, local.control(), *server);
  server->send({{"summary", report.summary()}});
  return report;
}

void run_check(const CheckArguments& arguments) {
  if (!arguments.serve.empty()) {
    if (!arguments.peer.empty() || arguments.json)
      throw Error(errc::invalid_argument, "--peer and --json are for the side without --serve");
    return serve_check(arguments);
  }
  const Report report =
      arguments.peer.empty() ? check_alone(arguments) : check_with_peer(arguments);
  write_output(arguments.json ? report.to_json() : report.to_text());
  if (!report.passed()) throw make_error(errc::io_error, "not passed: {}", report.summary());
}

}  // namespace
}  // namespace farpoint::tools::check

namespace farpoint::tools {

Command check_command() {
  const auto arguments = std::make_shared<check::CheckArguments>();
  Command command{
      .name = "check",
      .summary = "Test every kind of memory, NIC and path of this host, or of two hosts",
      .example =
          "farpoint check --json > report.json\n"
          "  farpoint check --serve b --rendezvous etcd://store:2379/job    # On one host.\n"
          "  farpoint check --peer b --rendezvous etcd://store:2379/job     # On another.",
      .options = {{"--peer", "NODE", "Check against the host that serves as NODE, or at HOST:PORT",
                   into(arguments->peer)},
                  {"--serve", "NODE", "Wait under this name for one check from another host",
                   into(arguments->serve)},
                  {"--json", "", "Print one JSON object for a bug report, without secrets",
                   into(arguments->json)},
                  {"--time-limit", "TIME", "Leave out what has not run by then (default: 55s)",
                   into(arguments->time_limit, parse_duration)}},
      .run = [arguments] { check::run_check(*arguments); },
  };
  add_node_options(command, arguments->node);
  std::ranges::find(command.options, "--timeout", &Option::names)->help =
      "How long a test may go without progress (default: 5s)";
  return command;
}

}  // namespace farpoint::tools
