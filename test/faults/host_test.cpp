// Containers, the system's limits, peers with other settings, and the program's own signals.

#include <sys/eventfd.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "faults/faults.hpp"
#include "membership/records.hpp"

namespace farpoint::test {
namespace {

NodeOptions over_shm_or_tcp(const Job& job, const std::string& name) {
  NodeOptions options = job.options(name);
  options.transports = "shm,tcp";
  return options;
}

TEST_CASE("shared memory works across PID, IPC and mount namespaces, and with a tiny /dev/shm",
          "[faults]") {
  const std::string tiny = "mount -t tmpfs -o size=16k tmpfs /dev/shm && exec \"$@\"";
  const std::map<std::string, Strings> containers{
      {"PID", {"unshare", "--pid", "--fork", "--kill-child", "--mount-proc"}},
      {"IPC", {"unshare", "--ipc"}},
      {"tiny /dev/shm", {"unshare", "--mount", "sh", "-c", tiny, "sh"}},
      {"all",
       {"unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--ipc", "sh", "-c", tiny,
        "sh"}}};
  const std::string container = GENERATE("PID", "IPC", "tiny /dev/shm", "all");
  CAPTURE(container);
  const Job job;
  NodeProcess inside(over_shm_or_tcp(job, "inside"),
                     {.prefix = permitted(containers.at(container))});
  const Node node(over_shm_or_tcp(job, "outside"));
  const Segment own = node.allocate("data", 4 * MiB);
  inside.create("data", 4 * MiB);
  inside.create("heap", 4 * MiB, {.backing = Backing::heap});

  const Endpoint ep = result(node.connect("inside"));
  const RemoteSegment data = job.checked(result(ep.open("data")));
  const RemoteSegment heap = result(ep.open("heap"));
  CHECK(heap.route().transport == "shm");
  round_trip(ep, data, 4 * MiB, 1);
  round_trip(ep, heap, 4 * MiB, 2);
  CHECK(inside.holds(pattern(4 * MiB, 1)));
  inside.open("outside");
  CHECK(inside.run([](ProcessState& state) { return state.remote.path(); }) == Path::mapped);
  round_trip(inside, 4 * MiB, 3);
  CHECK(has_pattern(own.bytes(), 3));

  inside.kill();
  CHECK(eventually([&] { return outcome(ep.put(Bytes(8), data.at(0))) == errc::peer_lost; }));
  CHECK(outcome(own.withdraw()) == ok);
}

void check_limit(const Error& error, const Strings& message_parts) {
  INFO(error.what());
  CHECK(error.code() == errc::resource_limit);
  for (const std::string& part : message_parts) CHECK(mentions(error, part));
}

constexpr rlim_t descriptor_limit = 250;

/// Uses up all but `spare` of the process's descriptors, after releasing those of an earlier call.
void leave_descriptors(NodeProcess& process, std::size_t spare) {
  // UBSan opens a pipe to check a pointer, and reports the pointer when it cannot.
  if (sanitized) not_applicable("a sanitizer needs descriptors of its own");
  process.run(
      [](ProcessState& state, std::size_t count) {
        state.kept.reset();
        set_limit(RLIMIT_NOFILE, descriptor_limit);
        const auto taken = std::make_shared<std::vector<Fd>>();
        for (int fd = 0; (fd = eventfd(0, EFD_CLOEXEC)) >= 0;) taken->emplace_back(fd);
        taken->resize(taken->size() - std::min(count, taken->size()));
        state.kept = taken;
      },
      spare);
}

VARIANT_TEST(
    "running out of descriptors at any step names the limit, its value and how to raise it",
    "[faults]", .feature = "failure", .rows = "shm,tcp", .paths = "first") {
  Pair pair(variant);
  NodeProcess starved(std::nullopt);
  const auto set_up = [](ProcessState&, const NodeOptions& options) {
    const Node node(options);
    const Segment own = node.allocate("own", 4096);
    const Endpoint ep = result(node.connect("owner", {.timeout = scaled(2s)}));
    round_trip(ep, result(ep.open("data", {.timeout = scaled(2s)})), 64, 1);
  };
  std::size_t spare = 0;
  for (; spare < descriptor_limit; spare += 1 + spare / 16) {
    CAPTURE(spare);
    leave_descriptors(starved, spare);
    const Error error =
        thrown([&] { starved.run(set_up, pair.options("starved-" + std::to_string(spare))); });
    if (!error.code()) break;
    check_limit(error, {"RLIMIT_NOFILE", std::to_string(descriptor_limit), "ulimit -n"});
  }
  CHECK(spare > 0);
  CHECK(spare < descriptor_limit);
}

VARIANT_TEST("a node without descriptors keeps its links, and makes new ones once it has some",
             "[faults]", .feature = "failure", .rows = "shm,tcp", .paths = "first") {
  Pair pair(variant);
  const Node late(pair.options("late"));
  pair.owner.run([](ProcessState& state) { result(state.segments.at("data").publish()); });
  leave_descriptors(pair.owner, 0);

  const Error error = thrown([&] {
    pair.owner.run([](ProcessState& state) {
      result(state.node->connect("late", {.timeout = scaled(500ms)}));
    });
  });
  check_limit(error, {"RLIMIT_NOFILE", std::to_string(descriptor_limit), "ulimit -n"});
  // The owner cannot accept, so the connection is either closed or never answered.
  const Error refused = failure(late.connect("owner", {.timeout = 200ms}));
  CHECK(mentions(refused, "\"owner\""));
  CHECK(is_link_failure(refused.code()));
  round_trip(pair.ep, pair.data, 64, 1);

  pair.owner.run([](ProcessState& state) { state.kept.reset(); });
  const Endpoint ep = result(late.connect("owner"));
  round_trip(ep, result(ep.open("data")), 64, 2);
}

TEST_CASE("the limit on shared memory is named with its value and how to raise it", "[faults]") {
  Pair pair(shm_mapped());
  pair.owner.run([](ProcessState&) { set_limit(RLIMIT_FSIZE, 64 * MiB); });
  check_limit(thrown([&] { pair.owner.create("large", 128 * MiB); }),
              {"RLIMIT_FSIZE", std::to_string(64 * MiB), "ulimit -f"});
  round_trip(pair.ep, pair.add("large", MiB), MiB, 1);
}

TEST_CASE("an importer with no room to map falls back to carried, and says why once", "[faults]") {
  if (sanitized) not_applicable("a sanitizer needs all of the address space");
  const Job job;
  const Node node(job.options("owner"));
  const std::array segments{node.allocate("first", 512 * MiB), node.allocate("second", 512 * MiB)};
  NodeProcess user(job.options("user"));
  collect_log(user, LogLevel::warn);
  user.run([](ProcessState& state) {
    state.ep = result(state.node->connect("owner"));
    set_limit(RLIMIT_AS, usage_of(getpid()).address_space + 256 * MiB);
  });
  for (const Segment& segment : segments) {
    user.open("owner", segment.name());
    CHECK(user.run([](ProcessState& state) { return state.remote.path(); }) == Path::carried);
    round_trip(user, MiB, 1);
  }
  CHECK(logged(user, "RLIMIT_AS") == 1);
  const Error error = thrown([&] { user.create("own", 512 * MiB); });
  check_limit(error, {"RLIMIT_AS", "ulimit -v"});
}

VARIANT_TEST("the limit on locked memory is named with its value and how to raise it",
             "[faults][verbs]", .feature = "failure", .rows = "rc_v,rc_x,dc_x", .paths = "first") {
  const Job job(variant);
  // CAP_IPC_LOCK would lift the limit, so it is dropped.
  NodeProcess owner(
      job.options("owner"),
      {.prefix = permitted({"prlimit", "--memlock=" + std::to_string(128 * MiB), "setpriv",
                            "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"})});
  check_limit(thrown([&] { owner.create("data", 192 * MiB); }),
              {"RLIMIT_MEMLOCK", "128 MiB", "ulimit -l"});
  owner.create("data", 4096);
  NodeProcess user(job.options("user"));
  user.open("owner");
  round_trip(user, 4096, 1);
}

Store::Entry node_entry(const Job& job, const std::string& name) {
  for (const Store::Entry& entry : job.records()) {
    if (entry.key.starts_with("nodes/") && entry.key.ends_with(":" + name)) return entry;
  }
  throw std::runtime_error("the store has no record of " + name);
}

VARIANT_TEST("a peer of another wire version is refused, naming both sides", "[faults]",
             .feature = "failure", .except = self_row, .paths = "first") {
  const Job job(variant);
  const Node node(job.options("present"));
  NodeProcess owner(job.options("future"));
  owner.stop();  // A running owner would repair its record.
  const Store::Entry entry = node_entry(job, "future");
  detail::NodeRecord record = detail::decode_node(entry);
  const std::uint32_t ours = std::exchange(record.info.wire_version, 4711);
  const auto store = open_store(job.directory.url());
  REQUIRE(store->replace(entry.key, detail::encode_node(record), store->grant(scaled(60s)),
                         entry.revision));

  const Error error = failure(node.connect("future"));
  CHECK(error.code() == errc::incompatible_peer);
  for (const std::string& part : Strings{"future", "4711", "present", " " + std::to_string(ours)}) {
    CHECK(mentions(error, part));
  }
  owner.kill();
}

TEST_CASE(
    "peers whose TCP segment sizes differ are refused the direct path, and those that agree work",
    "[faults]") {
  const Strings sizes = GENERATE(Strings{"UCX_TCP_TX_SEG_SIZE=32k", "UCX_TCP_RX_SEG_SIZE=32k"},
                                 Strings{"UCX_TCP_TX_SEG_SIZE=32k", "UCX_TCP_RX_SEG_SIZE=512k"});
  CAPTURE(sizes);
  const Job job(tcp_carried());
  const auto direct = [&](const char* name) {
    NodeOptions options = job.options(name);
    options.path = Path::direct;
    return options;
  };
  NodeProcess usual(direct("usual"));
  NodeProcess tuned(direct("tuned"), {.env = sizes});
  NodeProcess alike(direct("alike"), {.env = sizes});
  tuned.create("data", MiB);
  usual.create("data", MiB);
  usual.open("tuned");
  tuned.open("usual");

  for (NodeProcess* user : {&usual, &tuned}) {
    const Error error = thrown([&] { round_trip(*user, MiB, 1); });
    CHECK(error.code() == errc::incompatible_peer);
    for (const std::string& part : Strings{"usual", "tuned", "32768", "262144"}) {
      CHECK(mentions(error, part));
    }
  }
  alike.open("tuned");
  round_trip(alike, MiB, 1);

  // The carried path does not go through UCX, so the sizes do not matter to it.
  NodeProcess plain(job.options("plain"));
  plain.open("tuned");
  round_trip(plain, MiB, 2);
}

std::atomic<int> alarms = 0;
std::atomic<int> other_signals = 0;

/// Every signal's handler, this thread's mask and the environment.
Strings process_state() {
  Strings state;
  sigset_t mask{};
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  for (int number = 1; number < 32; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    state.push_back(std::to_string(reinterpret_cast<std::uintptr_t>(action.sa_handler)) +
                    (sigismember(&mask, number) == 1 ? " blocked" : ""));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) state.emplace_back(*entry);
  return state;
}

void handle(int number, void (*handler)(int)) {
  struct sigaction action {};  // Without SA_RESTART, so that it interrupts system calls.
  action.sa_handler = handler;
  ensure(sigaction(number, &action, nullptr) == 0, "the handler is set");
}

TEST_ROLE("faults.host-program") {
  for (const int number : {SIGHUP, SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    ROLE_CHECK(action.sa_handler == SIG_DFL || (sanitized && number != SIGHUP));
  }
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGPIPE, SIGFPE}) {
    handle(number, [](int) { ++other_signals; });
  }
  handle(SIGALRM, [](int) { ++alarms; });
  const Strings before = process_state();
  std::printf("before\n");
  {
    const Node node({.name = "program",
                     .rendezvous = args.at(0),
                     .transports = args.at(1),
                     .devices = args.at(2),
                     .path = parse_path(args.at(3)),
                     .timeout = scaled(30s)});
    const itimerval often{.it_interval = {0, 2000}, .it_value = {0, 2000}};
    setitimer(ITIMER_REAL, &often, nullptr);
    const Endpoint ep = result(node.connect("owner"));
    const RemoteSegment data = result(ep.open("data"));
    for (int round = 0; round < 1000 && alarms < 20; ++round) round_trip(ep, data, MiB, round);
    ROLE_CHECK(!node.next_notification().wait_for(20ms));
    const itimerval never{};
    setitimer(ITIMER_REAL, &never, nullptr);
    ROLE_CHECK(alarms > 0);

    // Writing to a dead peer must raise no SIGPIPE.
    parent.send("kill the owner");
    const Bytes block(MiB);
    ROLE_CHECK(eventually([&] { return outcome(ep.put(block, data.at(0))) == errc::peer_lost; }));
    ROLE_CHECK(process_state() == before);

    // A signal that the program blocks must wait for it, not go to one of the node's threads.
    sigset_t wanted{};
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    kill(getpid(), SIGUSR1);
    ROLE_CHECK(!node.next_notification().wait_for(20ms));
    const timespec at_once{};
    ROLE_CHECK(sigtimedwait(&wanted, nullptr, &at_once) == SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &wanted, nullptr);
  }
  ROLE_CHECK(process_state() == before);
  ROLE_CHECK(other_signals == 0);
  std::printf("after\n");
}

VARIANT_TEST("a program's signal handlers, stdout and environment stay as it left them", "[faults]",
             .feature = "failure", .except = self_and_ud_rows, .paths = "first,tcp direct") {
  const Job job(variant);
  NodeProcess owner(job.options("owner"));
  owner.create("data", MiB);
  // UCX warns of a variable that it does not know, and would do so on stdout.
  Peer program("faults.host-program",
               {.args = {job.directory.url(), variant.row.transports, variant.row.devices,
                         std::string(to_string(variant.path))},
                .env = {"FARPOINT_LOG=debug", "UCX_NO_SUCH_SETTING=1"},
                .capture = true});
  program.expect("kill the owner");
  owner.kill();
  program.finish();
  CHECK(program.out() == "before\nafter\n");
  if (variant.path == Path::direct) CHECK_THAT(program.err(), contains("UCX_NO_SUCH_SETTING"));
}

TEST_CASE("a constructor that waits for a stopped store takes signals, and keeps its timeout",
          "[faults]") {
  Process store({build_path("tools/farpoint"), "serve", "--listen", "127.0.0.1:0"});
  const std::string ready = store.wait_for_line("http://");
  const std::size_t start = ready.find("http://");
  NodeOptions options = Job().options("patient");
  options.rendezvous = ready.substr(start, ready.find(' ', start) - start);
  options.timeout = scaled(500ms);
  store.stop();
  NodeProcess program(std::nullopt);
  const Duration took = program.run(
      [](ProcessState&, const NodeOptions& with) {
        static std::atomic<Deadline> arrived;
        std::signal(SIGINT, [](int) { arrived = Clock::now(); });
        const Deadline began = Clock::now();
        const std::jthread interrupter([&with, waiter = pthread_self()] {
          std::this_thread::sleep_for(*with.timeout / 4);
          pthread_kill(waiter, SIGINT);
        });
        const Error error = thrown([&] { const Node node(with); });
        const Deadline ended = Clock::now();
        ensure(error.code() == errc::timed_out, "the store is said not to answer");
        ensure(arrived.load() > began && arrived.load() < ended - *with.timeout / 10,
               "the signal arrives during the wait");
        return ended - began;
      },
      options);
  // The store's own default would be 5 s.
  CHECK(took < scaled(4s));
}

}  // namespace
}  // namespace farpoint::test
