// The command: who meets whom, and in what role.

#include <sched.h>

#include <charconv>

#include "commands.hpp"
#include "files.hpp"
#include "measure/peer_process.hpp"
#include "node_options.hpp"
#include "perf/plan.hpp"

namespace farpoint::tools::perf {
namespace {

using namespace std::chrono_literals;

struct Arguments {
  Flags flags;
  std::vector<std::string> leftovers;
  std::vector<std::string> batch_files;
  NodeOptions node;
  Port port;
  std::string listen;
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

void take_cpus(const std::string& list) {
  std::vector<int> cpus;
  try {
    for (const std::string& item : split_list(list))
      cpus.push_back(static_cast<int>(std::min<std::uint64_t>(parse_count(item), CPU_SETSIZE)));
    if (!cpus.empty()) pin(cpus);
  } catch (const Error& error) {
    throw make_error(errc::invalid_argument, "-c: {}", error.what());
  }
}

/// All that the client needs, checked before anything runs.
class Client {
 public:
  explicit Client(const Arguments& arguments)
      : runs_(plan(arguments.flags, arguments.batch_files)), printer_(style_of(arguments)) {
    if (!arguments.report.empty()) report_.emplace(arguments.report);
  }

  void run(const Seat& seat) {
    std::vector<Outcome> outcomes;
    for (const Run& run : runs_) {
      const Figures figures = lead(run.spec, seat, [&](const Figures& so_far) {
        begin(run);
        printer_.progress(run, so_far);
      });
      begin(run);
      printer_.result(run, figures);
      outcomes.emplace_back(run, figures);
    }
    dismiss(seat);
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

  /// Only once there is a figure, so that a run that cannot start prints nothing.
  void begin(const Run& run) {
    if (std::exchange(begun_, &run) != &run) printer_.begin(run);
  }

  std::vector<Run> runs_;
  Printer printer_;
  const Run* begun_ = nullptr;
  std::optional<OutputFile> report_;
};

/// Runs `body` in that seat, and tells the other side if it fails.
void play(Role role, const Arguments& arguments, const Control* control,
          const std::function<void(const Seat&)>& body) {
  const Seat seat{role, arguments.node, control, arguments.pair || arguments.loopback};
  try {
    body(seat);
  } catch (const std::exception& error) {
    if (control != nullptr) control->fail(error);
    throw;
  }
}

void serve(Arguments arguments) {
  take_cpus(arguments.cpus);
  arguments.port.host = arguments.listen;
  const std::unique_ptr<Control> control =
      arguments.node.name.empty()
          ? await_client(arguments.port, *arguments.node.timeout,
                         [](std::uint16_t port) { print("ready on port {}\n", port); })
          : await_client(arguments.node,
                         [&] { print("ready as {}\n", escape(arguments.node.name)); });
  play(Role::server, arguments, control.get(), [](const Seat& seat) {
    follow(seat, [](const Spec& spec) {
      print("{}, {} x {}\n", spec.test->name, spec.blocks, format_size(spec.size));
    });
  });
}

std::unique_ptr<Control> reach(const Arguments& arguments, Duration patience) {
  if (arguments.peer.empty())
    return reach_server(arguments.port, *arguments.node.timeout, patience);
  NodeOptions options = arguments.node;
  options.timeout = std::max<Duration>(patience, 1s);
  return reach_server(options, arguments.peer);
}

void perf(Arguments arguments) {
  arguments.node.timeout = timeout_of(arguments.node);
  const Leftovers rest(arguments.leftovers, arguments.flags);
  if (rest.hosts.size() == 1) arguments.port.host = rest.hosts[0];
  const int ways = static_cast<int>(!rest.hosts.empty()) +
                   static_cast<int>(!arguments.peer.empty()) + static_cast<int>(arguments.pair) +
                   static_cast<int>(arguments.loopback);
  const bool remote = !arguments.port.host.empty() || !arguments.peer.empty();

  std::optional<Client> client;
  try {
    if (!rest.refusal.empty()) throw Error(errc::invalid_argument, rest.refusal);
    if (ways > 1) throw Error(errc::invalid_argument, "give one of HOST, --peer, --pair and -l");
    // As with ucx_perftest, the server may be given the client's test, and ignores it.
    if (ways == 0) return serve(arguments);
    take_cpus(arguments.cpus);
    client.emplace(arguments);
  } catch (const Error& error) {
    try {
      if (remote && ways == 1) reach(arguments, {})->fail(error);
    } catch (const Error&) {  // No server waits, so there is nobody to tell.
    }
    throw;
  }

  const auto run = [&](const Seat& seat) { client->run(seat); };
  if (remote)
    return play(Role::client, arguments, reach(arguments, *arguments.node.timeout).get(), run);
  if (arguments.loopback) return play(Role::both, arguments, nullptr, run);
  const PeerProcess server(
      [&](const Channel& parent) {
        const std::unique_ptr<Control> control = over(parent);
        follow({Role::server, arguments.node, control.get(), true}, [](const Spec&) {});
      },
      *arguments.node.timeout);
  play(Role::client, arguments, over(server.channel()).get(), run);
}

}  // namespace
}  // namespace farpoint::tools::perf

namespace farpoint::tools {

Command perf_command() {
  const auto arguments = std::make_shared<perf::Arguments>();
  Command command{
      .name = "perf",
      .summary =
          "Measure latency and bandwidth against the server on HOST; with none, be the server",
      .example =
          "farpoint perf --pair -t put -s 4k --blocks 256 --transports tcp\n"
          "  farpoint perf & farpoint perf localhost -t tag_bw --sweep 8:1M --report bw.html",
      .options = perf::run_options(arguments->flags),
      .run = [arguments] { perf::perf(*arguments); },
      .rest = {"[HOST]", "", "The server's host",
               [arguments](const std::string& word) { arguments->leftovers.push_back(word); }},
  };
  std::vector<Option> own{
      {"--sweep", "LEAST:MOST", "Run each size from one to the other, doubling",
       [arguments](const std::string& text) { arguments->flags["--sweep"] = text; }},
      {"-b", "FILE", "Run each line of a batch file: a name, then options",
       [arguments](const std::string& file) { arguments->batch_files.push_back(file); }},
      {"--pair", "", "Start the peer process on this host", into(arguments->pair)},
      {"-l", "", "Measure this process against itself", into(arguments->loopback)},
      {"-p", "PORT", "The server's port (default: 13337)",
       into(arguments->port.number, perf::parse_port)},
      {"-6", "", "Meet over IPv6", into(arguments->port.ipv6)},
      {"--listen", "ADDRESS", "Where the server listens (default: everywhere)",
       into(arguments->listen)},
      {"--name", "NODE", "Be the server under this name, in place of a port",
       into(arguments->node.name)},
      {"--peer", "NODE", "Meet the server of this name, in place of a host", into(arguments->peer)},
      {"-c", "CPUS", "Run on these CPUs, such as 0,1", into(arguments->cpus)},
      {"-R", "RANK", "The percentile in the table (default: 50)", into(arguments->rank)},
      {"-f", "", "Print the final figures alone", into(arguments->final_only)},
      {"-v", "", "Print CSV", into(arguments->csv)},
      {"--json", "", "Print one JSON object for each run", into(arguments->json)},
      {"--report", "FILE", "Also write an HTML page with plots", into(arguments->report)}};
  for (Option& option : own) option.repeats = true;
  command.options.insert(command.options.end(), own.begin(), own.end());
  // The path belongs to a run, and is among those options.
  add_node_options(command, arguments->node);
  const auto path =
      std::ranges::find(command.options.rbegin(), command.options.rend(), "--path", &Option::names);
  command.options.erase(std::next(path).base());
  return command;
}

}  // namespace farpoint::tools
