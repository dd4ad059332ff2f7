#include "rows.hpp"

#include "command.hpp"

namespace farpoint::tools {
namespace {

constexpr std::uint64_t kib = 1024;
constexpr double within_15_percent = 1 / 1.15;

/// A workload on a Node.
struct Work {
  Setup setup;
  Operation operation;
  std::uint64_t blocks;
  std::uint64_t size;

  /// Blocks of an odd size also lie at odd offsets.
  Workload workload() const {
    Workload made = Workload::strided(blocks, size);
    const std::uint64_t shift = size % 2;
    for (std::uint64_t& offset : made.local) offset += shift;
    made.remote = made.local;
    made.extent += shift;
    return made;
  }

  Row row(std::string_view verb, std::vector<Baseline> baselines) const {
    constexpr std::array setups{"shm", "heap", "tcp", "tls"};
    return {.name = fmt::format("{} {} {}{}", setups.at(static_cast<std::size_t>(setup)), verb,
                                blocks > 1 ? fmt::format("{} x ", blocks) : "",
                                size % kib == 0 ? format_size(size) : fmt::format("{} B", size)),
            .operation = operation,
            .make = [*this] { return make_node(workload(), setup); },
            .baselines = std::move(baselines),
            .bytes = blocks * size > 8 && operation != Operation::post ? blocks * size : 0};
  }

  Baseline memcpy(double target = 0) const {
    return {"memcpy", [*this] { return make_memcpy(workload()); }, target};
  }
  Baseline socket(double target = 0) const {
    return {setup == Setup::tls ? "bare TLS socket" : "bare socket",
            [*this] { return make_bare_socket(workload(), setup); }, target};
  }
  Baseline ucp(std::string name, UcxSettings settings, double target) const {
    if (setup == Setup::tcp) settings["TLS"] = "tcp";
    return {std::move(name),
            [=, *this] { return make_plain_ucp(workload(), operation, setup, settings); }, target};
  }
  Baseline plain_ucp(double target = 0) const { return ucp("plain UCP", {}, target); }
  /// Allows shared memory despite error handling, although a dying sender can then block it, and
  /// uses long TCP segments.
  Baseline tuned_ucp() const {
    return ucp(
        "tuned UCP",
        {{"MM_ERROR_HANDLING", "y"}, {"TCP_TX_SEG_SIZE", "256k"}, {"TCP_RX_SEG_SIZE", "256k"}}, 0);
  }
  /// UCX's own round trip in shared memory, with a tagged message of the same size each way.
  Baseline tag_round_trip(double target = 0) const {
    return {"UCP tag round trip",
            [*this] {
              return make_variant(make_plain_ucp(workload(), Operation::tag_and_back, setup,
                                                 {{"TLS", "posix"}, {"MM_ERROR_HANDLING", "y"}}),
                                  Operation::tag_and_back);
            },
            target};
  }
  Baseline farpoint(std::string name, Work other, double factor, double target) const {
    return {std::move(name),
            [=] {
              return make_variant(make_node(other.workload(), other.setup), other.operation,
                                  factor);
            },
            target};
  }
};

class Table {
 public:
  explicit Table(std::string python) : python_(std::move(python)) {}

  /// Adds a put row and a get row. The last three parameters are the target ratios against memcpy
  /// or a bare socket, plain UCP and NIXL.
  void transfers(Setup setup, std::uint64_t blocks, std::uint64_t size, double hardware,
                 double ucp = 0, double nixl = 0) {
    const Work put{setup, Operation::put, blocks, size};
    const Work get{setup, Operation::get, blocks, size};
    for (const Work& work : {put, get}) {
      const bool reads = work.operation == Operation::get;
      std::vector<Baseline> baselines{work.plain_ucp(reads ? 0 : ucp), work.tuned_ucp()};
      if (setup == Setup::tcp) baselines.insert(baselines.begin(), work.socket(hardware));
      if (setup != Setup::tcp && size > 8)
        baselines.insert(baselines.begin(), work.memcpy(reads ? 0 : hardware));
      if (reads && setup != Setup::tcp)
        baselines.push_back(work.farpoint("Farpoint's put", put, 1, within_15_percent));
      // NIXL and Mooncake always use heap memory, so the shm rows would only repeat the heap rows.
      if (!python_.empty() && (setup != Setup::same_host || size == 8)) {
        baselines.push_back({"NIXL", peer(work, "nixl"), nixl});
        baselines.push_back({"Mooncake", peer(work, "mooncake")});
      }
      rows.push_back(work.row(reads ? "get" : "put", std::move(baselines)));
    }
  }

  /// Adds a put row and a get row whose only baseline is the bare socket.
  void against_socket(Setup setup, std::uint64_t blocks, std::uint64_t size, double target) {
    const Work put{setup, Operation::put, blocks, size};
    const Work get{setup, Operation::get, blocks, size};
    rows.push_back(put.row("put", {put.socket(target)}));
    rows.push_back(get.row("get", {get.socket(target)}));
  }

  void many_clients(std::uint32_t clients, double target) {
    const Work each{Setup::tcp, Operation::put, 256, 4 * kib};
    rows.push_back(
        each.row(fmt::format("{} clients", clients),
                 {{"bare sockets",
                   [=] { return make_socket_clients(each.workload(), clients, ClientCpu::other); },
                   target}}));
    rows.back().make = [=] {
      return make_node_clients(each.workload(), clients, ClientCpu::other);
    };
  }

  void one_cpu(double target) {
    const Work put{Setup::tcp, Operation::put, 1, 8};
    const Maker socket = [=] { return make_socket_clients(put.workload(), 1, ClientCpu::owners); };
    rows.push_back(put.row("one CPU", {{"blocking socket", socket, target}}));
    rows.back().make = [=] { return make_node_clients(put.workload(), 1, ClientCpu::owners); };
  }

  /// A get should wait no longer than the bare socket takes for the link's window.
  void fair_turns() {
    const Work get{Setup::tcp, Operation::get_behind_puts, 1, 8};
    const Work window{Setup::tcp, Operation::put, 1, 4 * kib * kib};
    const Maker socket = [=] { return make_variant(window.socket().make(), window.operation); };
    rows.push_back(get.row("fair turns", {{"bare socket, 4 MiB", socket, 1}}));
  }

  void posting(Setup setup) {
    const Work fewer{setup, Operation::post, 100'000, 64};
    const Work more{setup, Operation::post, 1'000'000, 64};
    rows.push_back(fewer.row("build+post", {}));
    rows.back().limit = 5e-3;
    rows.push_back(more.row("build+post", {more.farpoint("10 x 100000", fewer, 10, 1)}));
  }

  void kv_cache(Setup setup, const std::string& where) {
    const Maker pages = [=] { return make_kv(setup, Description::pages); };
    for (const Operation operation : {Operation::put, Operation::get}) {
      Row& row = rows.emplace_back(
          Row{.name = fmt::format("kv {} {}", where, operation == Operation::put ? "put" : "get"),
              .operation = operation,
              .make = pages,
              .baselines = {{"listed blocks",
                             [=] { return make_kv(setup, Description::listed_blocks); }, 1}},
              .bytes = kv_workload().bytes()});
      if (python_.empty() || setup == Setup::same_host) continue;
      row.baselines.push_back(
          {"NIXL",
           [=, python = python_] { return make_peer(kv_workload(), setup, python, "nixl"); }, 1});
    }
    if (setup == Setup::same_host_heap) return;
    rows.push_back({.name = fmt::format("kv {} describe+post", where),
                    .operation = Operation::post,
                    .make = pages,
                    .limit = 1e-3});
  }

  /// Adds a put row and a get row of the Python package. `limit` is that of the put.
  void from_python(Setup setup, std::uint64_t blocks, std::uint64_t size, double limit = 0) {
    for (const Operation operation : {Operation::put, Operation::get}) {
      const Work work{setup, operation, blocks, size};
      Row row = work.row(operation == Operation::put ? "put" : "get", {});
      if (operation == Operation::put) row.limit = limit;
      add_python_row(std::move(row), setup, "farpoint", [work] { return work.workload(); });
    }
  }

  void kv_cache_from_python(Setup setup, const std::string& where) {
    for (const Operation operation : {Operation::put, Operation::get}) {
      add_python_row(
          {.name = fmt::format("kv {} {}", where, operation == Operation::put ? "put" : "get"),
           .operation = operation,
           .make = [=] { return make_kv(setup, Description::pages); },
           .bytes = kv_workload().bytes()},
          setup, "farpoint-pages", kv_workload);
    }
  }

  void thin(const std::string& transport, std::string_view name, Operation operation,
            std::uint64_t blocks = 1) {
    UcxSettings settings{{"TLS", transport == "shm" ? "posix" : transport},
                         {"MM_ERROR_HANDLING", "y"}};
    // UCX 1.22 has no atomics with error handling otherwise.
    if (operation == Operation::fetch_add) settings["PROTO_ENABLE"] = "n";
    const auto workload = [blocks] { return Workload::strided(blocks, 8); };
    rows.push_back(
        {fmt::format("thin {} {}", transport, name),
         operation,
         [=] { return make_thin(workload(), operation, settings); },
         {{"hand-written UCP",
           [=] { return make_plain_ucp(workload(), operation, Setup::same_host, settings); },
           transport == "shm" && operation != Operation::tag_and_back ? 0.9 : 0.95}}});
  }

  void perftest(const std::string& transport, const std::vector<std::string>& flags) {
    const auto run = [=](const std::vector<std::string>& program) -> Maker {
      return [=] { return make_perftest(program, flags, {{"TLS", transport}}); };
    };
    // It must be the program of the UCX that this process has loaded.
    std::string theirs = environment("FARPOINT_UCX_PERFTEST");
    if (theirs.empty()) theirs = FARPOINT_UCX_PERFTEST;
    rows.push_back({fmt::format("perf {} {}", transport, flags[1]),
                    {},
                    run({built("tools/farpoint"), "perf", "--listen", "127.0.0.1"}),
                    {{"ucx_perftest", run({theirs}), 0.95}}});
  }

  std::vector<Row> rows;

 private:
  /// Turns a row of C++ into one of Python, whose yardsticks are that row and the two peers.
  void add_python_row(Row row, Setup setup, const char* package,
                      const std::function<Workload()>& workload) {
    const auto script = [&](const char* engine) -> Maker {
      return [=, python = python_] { return make_peer(workload(), setup, python, engine); };
    };
    row.baselines = {{"C++", row.make, row.bytes != 0 ? 1 / 1.05 : 0},
                     {"NIXL", script("nixl"), 1},
                     {"Mooncake", script("mooncake"), 1}};
    row.name = "python " + row.name;
    row.make = script(package);
    rows.push_back(std::move(row));
  }

  Maker peer(Work work, const std::string& engine) const {
    return [=, python = python_] { return make_peer(work.workload(), work.setup, python, engine); };
  }

  std::string python_;
};

}  // namespace

std::vector<Row> all_rows(const std::string& python) {
  using enum Setup;
  Table table(python);
  std::vector<Row>& rows = table.rows;

  table.transfers(same_host, 1, 8, 0, 200);
  table.transfers(same_host, 256, 4 * kib, 0.9);
  table.transfers(same_host, 1, 16 * kib * kib, 0.95);
  const Work ping{same_host, Operation::ping_pong, 1, 8};
  rows.push_back(ping.row("ping-pong", {ping.socket(5), ping.tag_round_trip()}));
  const Work notify{same_host, Operation::notify_and_back, 1, 8};
  rows.push_back(notify.row("notify and back", {notify.tag_round_trip(0.5)}));
  const Work twice{same_host, Operation::put_twice, 1, 8};
  rows.push_back(twice.row(
      "two threads", {twice.farpoint("one thread", {same_host, Operation::put, 1, 8}, 1, 1.7)}));
  table.posting(same_host);

  table.transfers(same_host_heap, 256, 4 * kib, 0, 0, 3);
  table.transfers(same_host_heap, 64, 64 * kib, 0.8, 0, 1.5);
  table.transfers(same_host_heap, 1, 16 * kib * kib, 0.8, 0, 1.5);

  table.transfers(tcp, 1, 8, 0.85);
  table.transfers(tcp, 1024, 256, 0.7);
  table.transfers(tcp, 256, 4 * kib, 0.85);
  table.against_socket(tcp, 256, 4001, 0.85);
  table.transfers(tcp, 64, 64 * kib, 0.9);
  table.transfers(tcp, 1, 16 * kib * kib, 0.95, 0, 1);
  const Work stream{tcp, Operation::put_each, 1024, 64};
  rows.push_back(stream.row("stream", {stream.plain_ucp(64), stream.tuned_ucp()}));
  const Work tcp_ping{tcp, Operation::ping_pong, 1, 8};
  rows.push_back(tcp_ping.row("ping-pong", {tcp_ping.socket(0.7)}));
  table.posting(tcp);
  table.many_clients(64, 0.8);
  table.one_cpu(0.5);
  table.fair_turns();

  table.against_socket(tls, 1, 8, 0.85);
  table.against_socket(tls, 1024, 256, 0.85);
  table.against_socket(tls, 256, 4 * kib, 0.85);
  table.against_socket(tls, 64, 64 * kib, 0.85);
  table.against_socket(tls, 1, 16 * kib * kib, 0.85);

  table.kv_cache(same_host, "shm");
  table.kv_cache(same_host_heap, "heap");
  table.kv_cache(tcp, "tcp");
  rows.push_back({.name = "grant and revoke", .make = make_unused_grants, .limit = 1e-6});

  if (!python.empty()) {
    table.from_python(same_host, 1, 8, 1e-6);
    table.from_python(tcp, 1, 8);
    for (const Setup setup : {same_host, same_host_heap, tcp}) {
      table.from_python(setup, 256, 4 * kib);
      table.from_python(setup, 1, 16 * kib * kib);
    }
    table.kv_cache_from_python(same_host, "shm");
    table.kv_cache_from_python(same_host_heap, "heap");
    table.kv_cache_from_python(tcp, "tcp");
  }

  for (const Setup setup : {tcp, tls}) {
    const Work work{setup, Operation::put, 1, 64 * kib * kib};
    const auto with = [work](unsigned threads) {
      return [=] { return make_own_threads(work.workload(), work.setup, threads); };
    };
    rows.push_back(work.row("two threads", {{"one thread", with(1), 1.7}}));
    rows.back().make = with(2);
  }

  for (const char* transport : {"shm", "tcp"}) {
    table.thin(transport, "tag round trip", Operation::tag_and_back);
    table.thin(transport, "put 1024 x 8 B", Operation::put, 1024);
    table.thin(transport, "fetch-and-add", Operation::fetch_add);
  }
  rows.push_back(
      {.name = "direct put, for each block",
       .make = [] { return make_counted("farpoint"); },
       .baselines = {{"hand-written UCP", [] { return make_counted("ucp"); }, within_15_percent}},
       .counts_instructions = true});

  table.perftest("posix", {"-t", "tag_lat", "-n", "200000"});
  table.perftest("posix", {"-t", "ucp_put_bw", "-n", "5000000"});
  table.perftest("tcp", {"-t", "tag_lat", "-n", "8000", "-w", "1000"});
  table.perftest("tcp", {"-t", "tag_bw", "-s", "1048576", "-n", "300", "-w", "30"});
  table.perftest("posix", {"-t", "am_lat", "-x", "posix", "-d", "memory", "-n", "300000"});
  table.perftest("posix", {"-t", "put_lat", "-x", "posix", "-d", "memory", "-n", "300000"});
  table.perftest("posix", {"-t", "am_bw", "-x", "posix", "-d", "memory", "-n", "1000000"});
  table.perftest("tcp", {"-t", "am_lat", "-x", "tcp", "-d", "lo", "-n", "8000", "-w", "1000"});
  table.perftest("tcp", {"-t", "put_bw", "-x", "tcp", "-d", "lo", "-D", "zcopy", "-s", "1048576",
                         "-n", "300", "-w", "30"});
  return rows;
}

}  // namespace farpoint::tools
