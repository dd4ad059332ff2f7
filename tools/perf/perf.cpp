// The `perf` command: its options, and the choice between being the client and the server.

#include <sched.h>

#include "base/network.hpp"
#include "commands.hpp"
#include "measure/peer_process.hpp"
#include "node/settings.hpp"
#include "node_options.hpp"
#include "perf/client.hpp"
#include "perf/plan.hpp"

namespace farpoint::tools::perf {
namespace {

using namespace std::chrono_literals;

struct Arguments {
  ClientOptions client;
  std::vector<std::string> extra;
  NodeOptions node;
  ServerAddress server;
  std::optional<std::uint16_t> port;
  std::string peer;
  std::string cpus;
  bool pair = false;
  bool loopback = false;
};

std::uint16_t parse_port(std::string_view text) {
  const std::uint64_t number = parse_count(text);
  if (number > UINT16_MAX) throw Error(errc::invalid_argument, "a port is at most 65535");
  return static_cast<std::uint16_t>(number);
}

void pin_to_list(const std::string& list) {
  std::vector<int> cpus;
  try {
    for (const std::string& item : split_list(list))
      cpus.push_back(static_cast<int>(std::min<std::uint64_t>(parse_count(item), CPU_SETSIZE)));
    if (!cpus.empty()) pin(cpus);
  } catch (const Error& error) {
    throw make_error(errc::invalid_argument, "-c: {}", error.what());
  }
}

/// Runs `body` in the given role, and sends a failure to the peer.
void run_as(Role role, const Arguments& arguments, const Control* control,
            const std::function<void(const Participant&)>& body) {
  const Participant self{role, arguments.node, control, arguments.pair || arguments.loopback};
  try {
    body(self);
  } catch (const std::exception& error) {
    if (control != nullptr) control->fail(error);
    throw;
  }
}

/// Applies `listen` to the control port of a server that clients find by its address. That port is
/// closed once the client has come, so a test's node can listen on the same one.
void place_server(Arguments& arguments) {
  const NodeOptions options = detail::with_defaults(arguments.node);
  if (options.listen.empty()) return;
  const std::optional<HostPorts> listen = parse_host_ports(options.listen);
  // The resolver would take a bare number, most likely meant as a port, for an IPv4 address.
  if (!listen || parse_integer<unsigned>(listen->host).value_or(0) != 0) {
    throw make_error(errc::invalid_argument, "cannot listen on {}; write HOST, HOST:PORT or :PORT",
                     quote(options.listen));
  }
  arguments.server.host = listen->host;
  if (listen->host.find(':') != std::string::npos) arguments.server.ipv6 = true;
  if (listen->port != 0 && !arguments.port) arguments.server.port = listen->port;
  // A bare address must not draw the data away from the NICs that the user has named.
  if (listen->port == 0 && !options.devices.empty()) arguments.node.listen.clear();
}

void serve(Arguments arguments) {
  pin_to_list(arguments.cpus);
  if (arguments.node.name.empty()) place_server(arguments);
  const std::unique_ptr<Control> control =
      arguments.node.name.empty()
          ? await_client(arguments.server, *arguments.node.timeout,
                         [](std::uint16_t port) { print("ready on port {}\n", port); })
          : await_client(arguments.node,
                         [&] { print("ready as {}\n", escape(arguments.node.name)); });
  Flags& flags = arguments.client.flags;
  bool all_ran = true;
  const ServerOptions options{.device = flags["-d"],
                              .begins =
                                  [](const Spec& spec) {
                                    print("{}, {} x {}\n", spec.test->name, spec.blocks,
                                          format_size(spec.size));
                                  },
                              .left_out =
                                  [&](const RunLeftOut& why) {
                                    all_ran = false;
                                    if (!flags.contains("-q"))
                                      complain(fmt::format("a run was left out: {}", why.what()));
                                  }};
  run_as(Role::server, arguments, control.get(),
         [&](const Participant& self) { run_server(self, options); });
  if (!all_ran) throw Exit{some_left_out};
}

std::unique_ptr<Control> connect_control(const Arguments& arguments, Duration retry_for) {
  if (arguments.peer.empty())
    return connect_to_server(arguments.server, *arguments.node.timeout, retry_for);
  NodeOptions options = arguments.node;
  options.timeout = std::max<Duration>(retry_for, 1s);
  return connect_to_server(options, arguments.peer);
}

void perf(Arguments arguments) {
  arguments.node.timeout = timeout_of(arguments.node);
  if (arguments.port) arguments.server.port = *arguments.port;
  if (!(arguments.node.name + arguments.peer).empty() && !has_store(arguments.node)) {
    throw Error(errc::invalid_argument,
                "--name and --peer need a store; without one, give the client the server's HOST");
  }
  const ExtraArguments rest(arguments.extra);
  if (rest.hosts.size() == 1) arguments.server.host = rest.hosts[0];
  const int ways = static_cast<int>(!rest.hosts.empty()) +
                   static_cast<int>(!arguments.peer.empty()) + static_cast<int>(arguments.pair) +
                   static_cast<int>(arguments.loopback);
  const bool remote = !arguments.server.host.empty() || !arguments.peer.empty();

  std::optional<Client> client;
  try {
    if (!rest.error_text.empty()) throw Error(errc::invalid_argument, rest.error_text);
    if (ways > 1) throw Error(errc::invalid_argument, "give one of HOST, --peer, --pair and -l");
    // As with ucx_perftest, the server may be given the client's test, and ignores it.
    if (ways == 0) return serve(arguments);
    pin_to_list(arguments.cpus);
    client.emplace(arguments.client);
  } catch (const Error& error) {
    try {
      if (remote && ways == 1) connect_control(arguments, {})->fail(error);
    } catch (const Error&) {  // No server waits, so there is nobody to tell.
    }
    throw;
  }

  const auto run = [&](const Participant& self) { client->run(self); };
  if (remote) {
    run_as(Role::client, arguments, connect_control(arguments, *arguments.node.timeout).get(), run);
  } else if (arguments.loopback) {
    run_as(Role::both, arguments, nullptr, run);
  } else {
    const PeerProcess server(
        [&](const Channel& parent) {
          const std::unique_ptr<Control> control = control_over(parent);
          run_server({Role::server, arguments.node, control.get(), true}, {});
        },
        *arguments.node.timeout);
    run_as(Role::client, arguments, control_over(server.channel()).get(), run);
  }
  client->finish();
}

}  // namespace
}  // namespace farpoint::tools::perf

namespace farpoint::tools {

Command perf_command() {
  const auto arguments = std::make_shared<perf::Arguments>();
  Command command{
      .name = "perf",
      .summary = "Measure latency and bandwidth against the server on HOST, or be the server",
      .example =
          "farpoint perf --pair -t put -s 4k --blocks 256 --transports tcp\n"
          "  farpoint perf & farpoint perf localhost -t tag_bw --sweep 8:1M --report bw.html",
      .options = perf::run_options(arguments->client.flags, arguments->extra),
      .run = [arguments] { perf::perf(*arguments); },
      .rest = {"[HOST]", "", "The server's host",
               [arguments](const std::string& word) { arguments->extra.push_back(word); }},
  };
  std::vector<Option> own{
      {"--sweep", "LEAST:MOST", "Run every size from LEAST to MOST, doubling each time",
       [arguments](const std::string& text) { arguments->client.flags["--sweep"] = text; }},
      {"-b", "FILE", "Run each line of a batch file: a name, then options",
       [arguments](const std::string& file) { arguments->client.batch_files.push_back(file); }},
      {"--pair", "", "Start the peer process on this host", into(arguments->pair)},
      {"-l", "", "Measure this process against itself", into(arguments->loopback)},
      {"-p", "PORT", "The server's port (default: 13337)", into(arguments->port, perf::parse_port)},
      {"-6", "", "Connect or listen over IPv6", into(arguments->server.ipv6)},
      {"--listen", "ADDRESS", "Where the server and its node listen: HOST, HOST:PORT or :PORT",
       into(arguments->node.listen)},
      {"--name", "NODE", "Be a server that clients find by this node name, not by a port",
       into(arguments->node.name)},
      {"--peer", "NODE", "Connect to the server with this node name, not to a HOST",
       into(arguments->peer)},
      {"-c", "CPUS", "Run on these CPUs, such as 0,1", into(arguments->cpus)},
      {"-R", "RANK", "The percentile in the table (default: 50)", into(arguments->client.rank)},
      {"-f", "", "Print only the final results", into(arguments->client.final_only)},
      {"-N", "", "Separate the thousands of counts in the table",
       into(arguments->client.groups_digits)},
      {"-v", "", "Print CSV", into(arguments->client.csv)},
      {"--json", "", "Print one JSON object for each run", into(arguments->client.json)},
      {"--report", "FILE", "Also write an HTML page with plots", into(arguments->client.report)},
      {"--compare", "FILE", "Show the change since the runs that --json printed into FILE",
       into(arguments->client.compare)}};
  for (Option& option : own) option.repeats = true;
  command.options.insert(command.options.end(), own.begin(), own.end());
  // perf has its own `--path` and `--listen`, so remove the node's.
  add_node_options(command, arguments->node);
  for (const char* name : {"--path", "--listen"}) {
    const auto second =
        std::ranges::find(command.options.rbegin(), command.options.rend(), name, &Option::names);
    command.options.erase(std::next(second).base());
  }
  return command;
}

}  // namespace farpoint::tools
