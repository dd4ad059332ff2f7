// The `perf` command: its options, and the choice between being the client and the server.

#include <sched.h>

#include <charconv>

#include "base/network.hpp"
#include "commands.hpp"
#include "files.hpp"
#include "measure/peer_process.hpp"
#include "node/settings.hpp"
#include "node_options.hpp"
#include "perf/plan.hpp"

namespace farpoint::tools::perf {
namespace {

using namespace std::chrono_literals;

struct Arguments {
  Flags flags;
  std::vector<std::string> extra;
  std::vector<std::string> batch_files;
  NodeOptions node;
  ServerAddress server;
  std::optional<std::uint16_t> port;
  std::string peer;
  std::string cpus;
  std::string rank = "50";
  std::string report;
  bool pair = false;
  bool loopback = false;
  bool final_only = false;
  bool csv = false;
  bool json = false;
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

/// The client's runs and output. The constructor checks them before anything runs.
class Client {
 public:
  explicit Client(const Arguments& arguments)
      : runs_(plan(arguments.flags, arguments.batch_files)), printer_(style_of(arguments)) {
    if (!arguments.report.empty()) report_.emplace(arguments.report);
  }

  void run(const Participant& self) {
    std::vector<Outcome> outcomes;
    for (const Run& run : runs_) {
      const Results results = run_client(run.spec, self, [&](const Results& so_far) {
        begin(run);
        printer_.progress(run, so_far);
      });
      begin(run);
      printer_.result(run, results);
      outcomes.emplace_back(run, results);
    }
    end_session(self);
    if (!report_) return;
    const std::string page = html_report(outcomes);
    report_->write(std::as_bytes(std::span(page)));
    report_->commit();
  }

 private:
  static Printer::Style style_of(const Arguments& arguments) {
    if (arguments.csv && arguments.json)
      throw Error(errc::invalid_argument, "give either -v or --json");
    Printer::Style style{.format = arguments.json  ? Printer::Format::json
                                   : arguments.csv ? Printer::Format::csv
                                                   : Printer::Format::table,
                         .final_only = arguments.final_only,
                         .name_columns = {}};
    const char* const end = arguments.rank.data() + arguments.rank.size();
    const auto [rest, error] = std::from_chars(arguments.rank.data(), end, style.rank);
    if (error != std::errc() || rest != end || !(style.rank >= 0 && style.rank <= 100))
      throw make_error(errc::invalid_argument, "-R: {} is not from 0 to 100",
                       quote(arguments.rank));
    for (const std::filesystem::path file : arguments.batch_files)
      style.name_columns.push_back(file.filename());
    if (arguments.flags.contains("--sweep")) style.name_columns.emplace_back("size");
    return style;
  }

  /// Prints the heading with the first result, so that a run that cannot start prints nothing.
  void begin(const Run& run) {
    if (std::exchange(begun_, &run) != &run) printer_.begin(run);
  }

  std::vector<Run> runs_;
  Printer printer_;
  const Run* begun_ = nullptr;
  std::optional<OutputFile> report_;
};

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
  run_as(Role::server, arguments, control.get(), [](const Participant& self) {
    run_server(self, [](const Spec& spec) {
      print("{}, {} x {}\n", spec.test->name, spec.blocks, format_size(spec.size));
    });
  });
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
    client.emplace(arguments);
  } catch (const Error& error) {
    try {
      if (remote && ways == 1) connect_control(arguments, {})->fail(error);
    } catch (const Error&) {  // No server waits, so there is nobody to tell.
    }
    throw;
  }

  const auto run = [&](const Participant& self) { client->run(self); };
  if (remote)
    return run_as(Role::client, arguments,
                  connect_control(arguments, *arguments.node.timeout).get(), run);
  if (arguments.loopback) return run_as(Role::both, arguments, nullptr, run);
  const PeerProcess server(
      [&](const Channel& parent) {
        const std::unique_ptr<Control> control = control_over(parent);
        run_server({Role::server, arguments.node, control.get(), true}, [](const Spec&) {});
      },
      *arguments.node.timeout);
  run_as(Role::client, arguments, control_over(server.channel()).get(), run);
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
      .options = perf::run_options(arguments->flags, arguments->extra),
      .run = [arguments] { perf::perf(*arguments); },
      .rest = {"[HOST]", "", "The server's host",
               [arguments](const std::string& word) { arguments->extra.push_back(word); }},
  };
  std::vector<Option> own{
      {"--sweep", "LEAST:MOST", "Run every size from LEAST to MOST, doubling each time",
       [arguments](const std::string& text) { arguments->flags["--sweep"] = text; }},
      {"-b", "FILE", "Run each line of a batch file: a name, then options",
       [arguments](const std::string& file) { arguments->batch_files.push_back(file); }},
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
      {"-R", "RANK", "The percentile in the table (default: 50)", into(arguments->rank)},
      {"-f", "", "Print only the final results", into(arguments->final_only)},
      {"-v", "", "Print CSV", into(arguments->csv)},
      {"--json", "", "Print one JSON object for each run", into(arguments->json)},
      {"--report", "FILE", "Also write an HTML page with plots", into(arguments->report)}};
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
