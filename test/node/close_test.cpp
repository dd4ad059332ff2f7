#include <poll.h>

#include <filesystem>
#include <fstream>

#include "node/fixture.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

std::size_t farpoint_threads() {
  std::size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    count += name.starts_with("fp-") ? 1 : 0;
  }
  return count;
}

VARIANT_TEST("a put that has succeeded is visible at the owner", "[node][verbs]",
             .feature = "rma") {
  Pair pair(variant, 2 * MiB);
  for (const std::size_t size : {std::size_t{8}, 300 * KiB, 2 * MiB, std::size_t{1000}}) {
    const Bytes block = pattern(size, size);
    result(pair.ep.put(block, pair.data.at(0)));
    // The end of the block is the last to land, and is read first.
    CHECK(same(pair.read(size - 8, 8), std::span(block).last(8)));
    CHECK(same(pair.read(0, size), block));
  }
}

VARIANT_TEST("close finishes what was posted, and then every call gives closed", "[node][verbs]",
             .feature = "lifetime") {
  Pair pair(variant, 4 * MiB);
  const Node& node = pair.node;
  Bytes block = pattern(4 * MiB, 1);
  Bytes into(8);
  const Segment own = node.allocate("own", 64);
  fill_pattern(own.bytes(), 2);
  const Queue queue = node.queue();
  pollfd notes{node.notification_fd(), POLLIN, 0};
  Request<Message> receive = node.recv(1, into);
  Request<Endpoint> connect = node.connect("nobody");
  Request<RemoteSegment> open = pair.ep.open("nothing");
  Request<> barrier = node.barrier("never", 9);
  queue.add(pair.ep.put(block, pair.data.at(0)), 1);

  Request<> closing = node.close();
  CHECK(outcome(pair.ep.put(into, pair.data.at(0))) == errc::closed);
  CHECK(outcome(node.close()) == ok);
  CHECK(closing.status() == ok);
  CHECK(queue.poll().at(0).status == ok);
  CHECK(pair.holds(block));
  CHECK(has_pattern(own.bytes(), 2));
  CHECK(::poll(&notes, 1, 0) == 1);

  Batch batch;
  batch.add(into, pair.data.at(0));
  for (const std::error_code code : {receive.status(),
                                     connect.status(),
                                     open.status(),
                                     barrier.status(),
                                     pair.ep.status(),
                                     outcome(pair.ep.get(batch)),
                                     outcome(pair.ep.fetch_add(pair.data.at(0), 1U)),
                                     outcome(pair.ep.notify("")),
                                     outcome(pair.ep.send(1, into)),
                                     outcome(pair.ep.flush()),
                                     outcome(pair.ep.close()),
                                     outcome(pair.ep.open("data")),
                                     outcome(own.publish()),
                                     outcome(own.withdraw()),
                                     outcome(node.connect(pair.owner_name)),
                                     outcome(node.disconnect("owner")),
                                     outcome(node.flush()),
                                     outcome(node.recv(1, into)),
                                     outcome(node.next_notification()),
                                     outcome(node.next_peer_event()),
                                     outcome(node.barrier("b", 1))}) {
    CHECK(code == errc::closed);
  }
  for (const auto& call : std::initializer_list<std::function<void()>>{
           [&] { std::ignore = node.allocate("a", 8); },
           [&] { std::ignore = node.expose("a", into); },
           [&] { std::ignore = node.expose_file("a", "/none"); },
           [&] { std::ignore = node.register_memory(into); }, [&] { std::ignore = node.card(); },
           [&] { std::ignore = node.peers(); }, [&] { std::ignore = node.probe(1); },
           [&] { std::ignore = node.stats(); }, [&] { std::ignore = node.queue(); },
           [&] { std::ignore = node.notifications(); }, [&] { std::ignore = pair.data.route(); },
           [&] { std::ignore = queue.wait(); }}) {
    CHECK(error_of(call) == errc::closed);
  }
  CHECK(outcome(node.close()) == ok);
}

VARIANT_TEST("after close no peer touches the memory, and the peers know", "[node]",
             .feature = "lifetime", .except = "self") {
  Pair pair(variant, MiB);
  const Bytes block = pattern(MiB, 1);
  auto closed = pair.owner.start([](ProcessState& state) {
    ensure(eventually([&] { return has_pattern(state.bytes().first(8), 1); }), "a put lands");
    result(state.node->close());
    fill_pattern(state.bytes(), 2);
  });
  std::error_code code;
  CHECK(eventually([&] { return (code = outcome(pair.ep.put(block, pair.data.at(0)))) != ok; }));
  CHECK(code == errc::peer_lost);
  closed.get();
  CHECK(pair.holds(pattern(MiB, 2)));
  CHECK(pair.node.peers().empty());
}

TEST_CASE("close frees the name, the ports and the threads while handles remain", "[node]") {
  const std::size_t threads = farpoint_threads();
  const std::uint16_t port = free_port();
  const std::uint16_t store_port = free_port();
  NodeOptions options = Job(tcp_carried()).options("one");
  options.listen = "127.0.0.1:" + std::to_string(port);
  const TempDir directory;
  options.serve = GENERATE(false, true);
  options.rendezvous =
      options.serve ? "http://127.0.0.1:" + std::to_string(store_port) + "/job" : directory.url();
  const Node node(options);
  const Segment segment = node.allocate("data", 64);
  const Endpoint ep = result(node.connect("one"));
  ep.flush().then([](Request<> /*flushed*/) {});

  REQUIRE(outcome(node.close()) == ok);
  CHECK_FALSE(port_open(port));
  CHECK_FALSE(port_open(store_port));
  CHECK(eventually([&] { return farpoint_threads() <= threads; }));
  const Node successor(options);
  CHECK(outcome(successor.connect("one")) == ok);
}

TEST_CASE("close says so if a stopped peer keeps a mapping", "[node]") {
  Pair pair(shm_mapped());
  const Segment own = pair.node.allocate("data", 64);
  pair.owner.open("user");
  pair.owner.stop();
  const Error error = failure(pair.node.close({.timeout = 10ms}));
  CHECK(error.code() == errc::timed_out);
  CHECK(mentions(error, "owner"));
  pair.owner.resume();
  CHECK(pair.owner.run([](ProcessState& state) {
    return outcome(state.ep.put(Bytes(8), state.remote.at(0)));
  }) == errc::peer_lost);
}

TEST_CASE("a continuation may close a node that other threads use", "[node][threads]") {
  Pair pair(GENERATE(shm_mapped(), tcp_carried()));
  const Queue queue = pair.node.queue();
  std::promise<std::error_code> closed;
  const Bytes word(8);
  in_parallel(5, [&](std::size_t thread) {
    const std::error_code code = error_of([&] {
      for (int round = 0;; ++round) {
        if (thread == 0) std::ignore = queue.wait();
        if (thread == 1) pair.node.next_notification().wait();
        if (thread == 2) std::ignore = pair.node.allocate("brief", 64);
        if (thread == 3) std::ignore = pair.node.peers();
        if (thread == 4) pair.ep.put(word, pair.data.at(0)).wait();
        if (thread == 4 && round == 50) {
          pair.ep.flush().then(
              [&](Request<> /*flushed*/) { closed.set_value(outcome(pair.node.close())); });
        }
      }
    });
    ensure(code == errc::closed, "each thread is told of the end");
  });
  CHECK(closed.get_future().get() == ok);

  std::promise<void> ran;
  pair.node.close().then([&](Request<> /*again*/) { ran.set_value(); });
  CHECK(ran.get_future().wait_for(scaled(hang_limit)) == std::future_status::ready);
}

}  // namespace
}  // namespace farpoint::test
