// A program with a node that starts other programs, or forks.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "farpoint/global.hpp"
#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

/// Runs `body` in a forked child, and throws unless it returns.
void in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    const std::string failure = message_of(body);
    if (!failure.empty()) std::fprintf(stderr, "in the child: %s\n", failure.c_str());
    _exit(failure.empty() ? 0 : 1);
  }
  int status = -1;
  ensure(waitpid(child, &status, 0) == child && status == 0, "the child ends well");
}

void ensure_names_fork(const std::function<void()>& use) {
  const Error error = thrown(use);
  ensure(error.code() == errc::invalid_argument &&
             std::string_view(error.what()).find("fork") != std::string_view::npos,
         "an inherited handle gives an error that names fork");
}

// A sanitizer's allocator can be locked for ever in the child of a process that has threads.
void skip_if_sanitized() {
  if (sanitized) not_applicable("a sanitizer does not survive the fork of a process with threads");
}

VARIANT_TEST("no child keeps a dead node's links or name alive", "[faults]", .feature = "failure",
             .rows = "shm,tcp") {
  const bool plain_fork = GENERATE(false, true);
  CAPTURE(plain_fork);
  Pair pair(variant);
  round_trip(pair.ep, pair.data, 64, 1);
  const Segment own = pair.node.allocate("data", 64);
  pair.owner.open("user");
  round_trip(pair.owner, 64, 2);
  // Only the parent is killed below. The child goes with the process's group, at the end.
  pair.owner.run(
      [](ProcessState&, bool forks) {
        // NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): the call under test
        if (!forks) return ensure(popen("sleep 100", "r") != nullptr, "the child starts");
        if (fork() != 0) return;
        sleep(100);
        _exit(0);
      },
      plain_fork);
  ::kill(pair.owner.process().pid(), SIGKILL);

  CHECK(eventually([&] { return pair.ep.status() == errc::peer_lost; }, 5s));
  CHECK(outcome(own.withdraw({.timeout = scaled(5s)})) == ok);
  CHECK(error_of([&] { const Node successor(pair.options("owner")); }) == ok);
  pair.owner.kill();
}

VARIANT_TEST("a forked child makes a node of its own", "[faults]", .feature = "failure",
             .rows = "shm,tcp") {
  skip_if_sanitized();
  Pair pair(variant);
  round_trip(pair.ep, pair.data, 64, 1);
  pair.owner.open("owner");
  round_trip(pair.owner, 64, 2);
  const Segment own = pair.node.allocate("data", 64);
  pair.owner.run(
      [](ProcessState&, const NodeOptions& options) {
        in_child([&] {
          const Node node(options);
          for (const char* name : {"user", "owner"}) {
            const Endpoint ep = result(node.connect(name));
            round_trip(ep, result(ep.open("data")), 64, 3);
          }
        });
      },
      pair.options("child"));
  CHECK(has_pattern(own.bytes(), 3));
  round_trip(pair.ep, pair.data, 64, 4);
}

VARIANT_TEST("an inherited handle gives an error in the child, and the parent is unharmed",
             "[faults]", .feature = "failure", .rows = "shm,tcp") {
  skip_if_sanitized();
  Pair pair(variant);
  const Segment own = pair.node.allocate("data", 64);
  pair.owner.open("user");
  round_trip(pair.owner, 64, 1);
  pair.fill(2);
  pair.add("withdrawn", 64);
  pair.fill(5, "withdrawn");
  REQUIRE(pair.withdraw("withdrawn") == ok);
  pair.owner.run([](ProcessState& state) {
    Bytes block(64);
    Memory memory = state.node->register_memory(block);
    Request<Notification> next = state.node->next_notification();
    Batch batch;
    batch.add(block, state.remote.at(0));
    RemoteAddress address = state.remote.at(0);
    Queue queue = state.node->queue();
    queue.add(next, 1);
    in_child([&] {
      const Segment& segment = state.segments.at("data");
      ensure_names_fork([&] { state.ep.put(block, address); });
      ensure_names_fork([&] { state.ep.get(batch); });
      ensure_names_fork([&] { state.ep.fetch_add(address, std::uint64_t{1}); });
      ensure_names_fork([&] { state.ep.notify("from the child"); });
      ensure_names_fork([&] { std::ignore = state.ep.flush(); });
      ensure_names_fork([&] { std::ignore = state.ep.status(); });
      ensure_names_fork([&] { state.remote.route(); });
      ensure_names_fork([&] { batch.add(block, address); });
      ensure_names_fork([&] { std::ignore = segment.withdraw(); });
      ensure_names_fork([&] { std::ignore = state.node->connect("user"); });
      ensure_names_fork([&] { std::ignore = state.node->allocate("more", 64); });
      ensure_names_fork([&] { state.node->peers(); });
      ensure_names_fork([&] { state.node->stats(); });
      ensure_names_fork([&] { next.wait(); });
      ensure_names_fork([&] { next.done(); });
      ensure_names_fork([&] { next.cancel(); });
      ensure_names_fork([&] { next.then([](const Request<Notification>&) {}); });
      ensure_names_fork([&] { std::ignore = queue.poll(); });
      ensure_names_fork([&] { std::ignore = state.node->close(); });
      queue = {};
      memory = {};
      next = {};
      batch = {};
      address = {};
      state = {};
    });
  });
  CHECK(has_pattern(own.bytes(), 1));
  CHECK(has_pattern(pair.read(0, 64), 2));
  CHECK(has_pattern(pair.read(0, 64, "withdrawn"), 5));
  round_trip(pair.owner, 64, 3);
  round_trip(pair.ep, pair.data, 64, 4);
  CHECK(pair.node.peers().size() == 1);
}

TEST_CASE("a forked child neither uses nor releases its parent's global locks", "[faults]") {
  skip_if_sanitized();
  const Job job;
  NodeProcess member(job.options("member"));
  CHECK(member.run([](ProcessState& state) {
    const global::Space space =
        result(global::Space::join(*state.node, {.name = "heap", .members = 1, .bytes = MiB}));
    global::Handle handle = space.handle();
    const auto word = handle.allocate<std::uint64_t>(1);
    global::Lock lock = handle.lock(word);
    in_child([&] {
      ensure_names_fork([&] { handle.write(word, std::uint64_t{1}); });
      ensure_names_fork([&] { space.handle(); });
      ensure_names_fork([&] { lock.unlock(); });
      lock = {};
    });
    const bool still_held = !space.handle().try_lock(word);
    return still_held;
  }));
}

}  // namespace
}  // namespace farpoint::test
