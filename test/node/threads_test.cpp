// Nodes with more than one thread.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

Variant with_threads(Variant variant, unsigned threads = 2) {
  variant.threads = threads;
  return variant;
}

std::size_t progress_threads() {
  return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/task"),
                               [](const auto& task) {
                                 std::string name;
                                 std::getline(std::ifstream(task.path() / "comm"), name);
                                 return name == "fp-progress";
                               });
}

/// Opens the link's streams, if it has any. Until they are up, the first lane carries everything.
void await_streams(const Variant& variant, const RemoteSegment& segment, std::size_t streams) {
  if (variant.family != "tcp" || variant.path != Path::carried) return;
  const LogLines log(LogLevel::info);
  ensure(segment.route().rails.size() == 1, "a route lists its NICs once");
  ensure(eventually([&] { return log.count(quote("lo") + " is up") == streams; }),
         "the streams come up");
}

/// Two nodes with two threads each, whose link has its streams.
struct ThreadedPair {
  ThreadedPair(const Variant& variant, std::size_t size, bool encrypt = false)
      : job(with_threads(variant)),
        owner(options("owner", encrypt)),
        node(options("user", encrypt)) {
    owner.create("data", size, {.backing = variant.backing});
    reconnect();
  }

  NodeOptions options(const std::string& name, bool encrypt) const {
    NodeOptions made = job.options(name);
    made.encrypt = encrypt;
    return made;
  }
  void reconnect() {
    ep = result(node.connect("owner"));
    data = result(ep.open("data"));
    await_streams(job.variant, data, 2);
    job.checked(data);
  }

  Job job;
  NodeProcess owner;
  Node node;
  Endpoint ep;
  RemoteSegment data;
};

/// Nothing overwrites what a get has read. The two would be ordered through the other process,
/// which ThreadSanitizer cannot see.
void move_everything(ThreadedPair& pair) {
  const std::size_t size = pair.data.size();
  Bytes whole = pattern(size, 1);
  const Memory registered = pair.node.register_memory(whole);
  Batch all;
  all.add(registered, pair.data, size, std::array<std::uint64_t, 1>{},
          std::array<std::uint64_t, 1>{});
  pair.ep.put(all, {.notify = "whole"});
  CHECK(pair.owner.run([](ProcessState& state) {
    return result(state.node->next_notification()).payload == "whole" &&
           has_pattern(state.bytes(), 1);
  }));
  REQUIRE(outcome(pair.ep.flush()) == ok);

  // The short blocks travel in the frames, and the long ones behind them.
  for (const std::size_t block : {std::size_t{500}, 4 * KiB + 1}) {
    Bytes local = pattern(400 * block, block);
    const std::string name = std::to_string(block);
    pair.owner.create(name, local.size(), {.backing = pair.job.variant.backing});
    const RemoteSegment blocks = result(pair.ep.open(name));
    Batch batch;
    for (std::size_t at = 0; at < local.size(); at += block)
      batch.add(std::span(local).subspan(at, block), blocks.at(local.size() - block - at));
    REQUIRE(outcome(pair.ep.put(batch)) == ok);
    std::ranges::fill(local, std::byte{});
    REQUIRE(outcome(pair.ep.get(batch)) == ok);
    CHECK(has_pattern(local, block));
  }

  // A fence orders the first lane behind the streams.
  const std::uint64_t word = 41;
  pair.ep.put(whole, pair.data.at(0));
  pair.ep.fence();
  pair.ep.put(bytes_of(word), pair.data.at(size - 8));
  pair.ep.fence();
  CHECK(result(pair.ep.fetch_add(pair.data.at(size - 8), std::uint64_t{1})) == word);
  Bytes back(size - 8);
  REQUIRE(outcome(pair.ep.get(back, pair.data.at(0))) == ok);
  CHECK(has_pattern(back, 1));

  Request<> sent = pair.ep.send(7, whole);
  CHECK(pair.owner.run([](ProcessState& state) {
    Bytes into(state.bytes().size());
    result(state.node->recv({.tag = 7}, into));
    return has_pattern(into, 1);
  }));
  CHECK(outcome(sent) == ok);
  CHECK(outcome(pair.node.close()) == ok);
}

std::size_t bulk_size(const Variant& variant) { return variant.emulated() ? 2 * MiB : 6 * MiB; }

TEST_CASE("a node starts the progress threads that it is asked for, and none by default",
          "[node]") {
  const Job job(tcp_carried());
  const auto started = [&](std::optional<unsigned> threads, std::size_t expected) {
    NodeOptions options = job.options("node");
    options.threads = threads;
    const Node node(options);
    return eventually([&] { return progress_threads() == expected; });
  };
  const ScopedEnv unset("FARPOINT_THREADS", std::nullopt);
  CHECK(started(3, 3));
  CHECK(started({}, 0));
  const Job threaded(with_threads(tcp_carried()));
  const Node closed(threaded.options("closed"));
  CHECK(outcome(closed.close()) == ok);
  CHECK(eventually([] { return progress_threads() == 0; }));
  for (const unsigned wrong : {0U, 65U})
    CHECK(thrown([&] { started(wrong, 0); }).code() == errc::invalid_argument);
  {
    const ScopedEnv set("FARPOINT_THREADS", "2");
    CHECK(started({}, 2));
    CHECK(started(1, 0));
  }
  const ScopedEnv set("FARPOINT_THREADS", "many");
  CHECK(mentions(thrown([&] { started({}, 0); }), "FARPOINT_THREADS"));
}

VARIANT_TEST("progress threads carry every kind of operation", "[node][verbs]", .feature = "rma",
             .except = "self", .paths = "direct,tcp carried,rc_v carried,ud_v carried") {
  ThreadedPair pair(variant, bulk_size(variant));
  move_everything(pair);
}

TEST_CASE("a long transfer takes a stream for each thread, with and without TLS",
          "[node][threads]") {
  ThreadedPair pair(tcp_carried(), 6 * MiB, GENERATE(false, true));
  move_everything(pair);
}

VARIANT_TEST("progress threads let go of the buffers when an owner stalls or dies", "[node][verbs]",
             .feature = "failure", .except = "self,shm,shm+ib,ud_v,ud_x",
             .paths = "first,tcp direct") {
  const std::size_t size = variant.emulated() ? 4 * MiB : 24 * MiB;
  ThreadedPair pair(variant, 2 * size);
  for (const bool dies : {false, true}) {
    // A NIC serves a stopped owner.
    if (!dies && variant.family != "tcp") continue;
    {
      // These are unmapped at the end of the block, so that a later access crashes.
      const Pages source(size);
      const Pages into(size);
      REQUIRE(outcome(pair.ep.get(into.bytes().first(MiB), pair.data.at(0))) == ok);
      dies ? pair.owner.kill() : pair.owner.stop();
      const TransferOptions options{.timeout = dies ? scaled(30s) : Duration(200ms)};
      Request<> get = pair.ep.get(into.bytes(), pair.data.at(0), options);
      Request<> put = pair.ep.put(source.bytes(), pair.data.at(size), options);
      CHECK(outcome(get) == (dies ? errc::peer_lost : errc::timed_out));
      CHECK(outcome(put) == (dies ? errc::peer_lost : errc::timed_out));
    }
    if (dies) break;
    pair.owner.resume();
    pair.reconnect();
    // Only the carried path promises that no late byte overwrites this.
    if (variant.path != Path::carried) continue;
    const Bytes again = pattern(2 * size, 2);
    REQUIRE(outcome(pair.ep.put(again, pair.data.at(0))) == ok);
    CHECK(pair.owner.holds(again));
  }
}

VARIANT_TEST("a rail's thread closes a lane that is full of unsent work", "[node]",
             .feature = "failure", .rows = "tcp", .paths = "direct") {
  const Pages source(256 * MiB);
  ThreadedPair pair(variant, source.bytes().size());
  pair.owner.stop();
  Request<> put = pair.ep.put(source.bytes(), pair.data.at(0));
  const auto disconnected = pair.node.disconnect("owner");
  CHECK(outcome(put) == errc::cancelled);
  pair.owner.resume();
}

TEST_CASE("memory that streams are using can be withdrawn and unmapped", "[node][threads]") {
  constexpr std::size_t part = 3 * MiB;
  ThreadedPair pair(tcp_carried(), 64);
  const Pages source(part);
  const Pages into(part);
  for (int round = 0; round < 3; ++round) {
    pair.owner.create("target", 2 * part);
    const RemoteSegment target = result(pair.ep.open("target"));
    auto withdrawn = pair.owner.start([](ProcessState& state) {
      result(state.node->next_notification());
      result(state.segments.at("target").withdraw());
      state.segments.erase("target");
    });
    const Endpoint ep = result(pair.node.connect("owner"));
    std::error_code code;
    for (int turn = 0; turn < 100'000 && !code; ++turn) {
      Request<> get = ep.get(into.bytes(), target.at(0));
      Request<> put = ep.put(source.bytes(), target.at(part));
      if (turn == 0) pair.ep.notify("now");
      code = outcome(get);
      if (const std::error_code other = outcome(put); !code) code = other;
    }
    withdrawn.get();
    CHECK(code == errc::withdrawn);
  }
  CHECK(outcome(pair.ep.flush()) == ok);
}

TEST_CASE("a revoke stops the bytes that streams are moving", "[node][threads]") {
  constexpr std::size_t part = 4 * MiB;
  constexpr std::byte reused{0x5A};
  ThreadedPair pair(tcp_carried(), 2 * part);
  const Bytes zeros(part);
  Bytes into(part);
  for (int round = 0; round < 4; ++round) {
    const std::uint64_t id = pair.owner.run([](ProcessState& state) {
      std::memset(state.bytes().data(), 0, 2 * part);
      const auto grant = std::make_shared<Grant>(state.segments.at("data").grant());
      state.kept = grant;
      return grant->id();
    });
    auto revoked = pair.owner.start([](ProcessState& state) {
      const Grant& grant = *std::static_pointer_cast<Grant>(state.kept);
      result(grant.landed(1));
      result(grant.revoke());
      std::memset(state.bytes().data(), static_cast<int>(reused), 2 * part);
    });
    const Endpoint ep = result(pair.node.connect("owner"));
    std::error_code code;
    for (int turn = 0; turn < 100'000 && !code; ++turn) {
      Request<> put = ep.put(zeros, pair.data.at(0), {.grant = id});
      Request<> get = ep.get(into, pair.data.at(part), {.grant = id});
      code = outcome(put);
      if (const std::error_code other = outcome(get); !code) code = other;
    }
    revoked.get();
    CHECK(code == errc::withdrawn);
    CHECK(same(into, zeros));
    CHECK(pair.owner.holds(Bytes(2 * part, reused)));
  }
}

TEST_CASE("a cancelled put and a dropped receive leave their memory alone on streams", "[node]") {
  constexpr std::size_t size = 24 * MiB;
  ThreadedPair pair(tcp_carried(), size);
  {
    const Pages source(size);
    pair.owner.stop();
    Request<> put = pair.ep.put(source.bytes(), pair.data.at(0));
    put.cancel();
    pair.owner.resume();
    CHECK(outcome(put) == errc::cancelled);
  }
  const Bytes message = pattern(size, 3);
  Request<> sent = pair.ep.send(1, message);
  CHECK(pair.owner.run([](ProcessState& state) {
    {
      const Pages into(size);
      const auto receive = state.node->recv({.tag = 1}, into.bytes());
      const volatile std::byte* const early = &into.bytes()[MiB];
      const Deadline limit = Clock::now() + scaled(hang_limit);
      for (const std::byte wanted = pattern(MiB + 1, 3).back(); *early != wanted; sched_yield())
        ensure(Clock::now() < limit, "the message begins to arrive");
    }
    // A receive that is dropped consumes nothing.
    result(state.node->recv({.tag = 1}, state.bytes()));
    return has_pattern(state.bytes(), 3);
  }));
  CHECK(outcome(sent) == ok);
}

TEST_CASE("a forked child does not disturb its parent's progress threads", "[node]") {
  ThreadedPair pair(tcp_carried(), 4 * MiB);
  const Bytes bytes = pattern(4 * MiB, 4);
  Request<> put = pair.ep.put(bytes, pair.data.at(0));
  // The child allocates nothing, since a progress thread may hold a sanitizer's allocator lock.
  const pid_t child = fork();
  if (child == 0) _exit(0);
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(outcome(put) == ok);
  CHECK(pair.owner.holds(bytes));
}

/// Stops the thread that first writes to some memory, wherever it is and whatever locks it holds.
struct Trap {
  static void set(std::span<std::byte> bytes) {
    memory = bytes;
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) {
      sprung = true;
      for (const timespec nap{0, 1'000'000}; !opened;) nanosleep(&nap, nullptr);
      mprotect(memory.data(), memory.size(), PROT_READ | PROT_WRITE);
    };
    action.sa_flags = SA_RESETHAND;
    ensure(sigaction(SIGSEGV, &action, nullptr) == 0 &&
               mprotect(bytes.data(), bytes.size(), PROT_READ) == 0,
           "the trap is set");
  }

  static inline std::span<std::byte> memory;
  static inline std::atomic<bool> sprung = false;
  static inline std::atomic<bool> opened = false;
};

// TLS decrypts into the segment in user space, so the trap stops a progress thread in the middle of
// its work. Any lock that it shared with the other thread, or with the node, would stay taken.
TEST_CASE("two threads on separate links share no lock", "[node]") {
  constexpr std::size_t size = 4 * MiB;
  const Job job(with_threads(tcp_carried(), 1));
  NodeOptions options = job.options("owner");
  options.threads = 2;
  options.encrypt = true;
  NodeProcess owner(options);
  owner.create("trapped", size);
  owner.create("free", size);
  const Node first(job.options("first"));
  const Node second(job.options("second"));
  const Endpoint stuck = result(first.connect("owner"));
  const Endpoint going = result(second.connect("owner"));
  const RemoteSegment trapped = result(stuck.open("trapped"));
  const RemoteSegment free = result(going.open("free"));
  await_streams(job.variant, trapped, 1);
  await_streams(job.variant, free, 1);

  owner.run([](ProcessState& state) { Trap::set(state.bytes("trapped")); });
  const Bytes bytes = pattern(size, 5);
  Request<> held = stuck.put(bytes, trapped.at(0));
  REQUIRE(eventually([&] { return owner.run([](ProcessState&) { return Trap::sprung.load(); }); }));

  Bytes back(size);
  CHECK(outcome(going.put(bytes, free.at(0))) == ok);
  CHECK(outcome(going.get(back, free.at(0))) == ok);
  CHECK(same(back, bytes));
  // Short operations keep to the first lane, even on the link whose stream is stuck.
  CHECK(result(stuck.fetch_add(result(stuck.open("free")).at(0), std::uint64_t{0})) != 0);
  CHECK_FALSE(held.done());

  owner.run([](ProcessState&) { Trap::opened = true; });
  CHECK(outcome(held) == ok);
  CHECK(owner.holds(bytes, "trapped"));
}

}  // namespace
}  // namespace farpoint::test
