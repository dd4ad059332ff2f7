// One connection carries the links of both directions, and the Endpoints on them take turns.

#include <atomic>
#include <cstring>

#include "links/hosts.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("two nodes that connect to each other share one TCP connection", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  sites.start();
  sites.check_both_ways();
  CHECK(connected_sockets(sites.owners).size() == 1);
}

TEST_CASE("a peer that is slow to answer is not dialled a second time", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  sites.start_owner();
  NodeProcess user(sites.user_options, {.prefix = sites.users.prefix()});
  user.open("owner");
  user.stop();
  // This outlasts the second after which a node suspects a connection that it reuses.
  CHECK_FALSE(sites.owner->run([](ProcessState& state) {
    const auto request = std::make_shared<Request<Endpoint>>(state.node->connect("user"));
    state.kept = request;
    return request->wait_for(1300ms);
  }));
  user.resume();
  sites.owner->run([](ProcessState& state) {
    state.ep = result(*std::static_pointer_cast<Request<Endpoint>>(state.kept));
  });
  CHECK(connected_sockets(sites.owners).size() == 1);
}

TEST_CASE("two nodes that connect at the same moment keep one TCP connection", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  sites.start();
  sites.user->create("data", 64);
  const auto connect_at = [](ProcessState& state, const std::string& peer, Deadline moment) {
    std::this_thread::sleep_until(moment);
    state.ep = result(state.node->connect(peer));
    state.remote = result(state.ep.open("data"));
  };
  const auto connections_become = [&](std::size_t count) {
    return eventually([&] { return connected_sockets(sites.owners).size() == count; }) &&
           eventually([&] { return connected_sockets(sites.users).size() == count; });
  };
  for (int round = 0; round < static_cast<int>(repeats(40)); ++round) {
    CAPTURE(round);
    // The lead changes sides and grows, so that the two handshakes cross at each of their steps.
    const Duration lead = (round % 2 == 0 ? 20us : -20us) * round;
    const Deadline moment = Clock::now() + 3ms;
    auto owner_connected = sites.owner->start(connect_at, std::string("user"), moment);
    sites.user->run(connect_at, "owner", moment + lead);
    owner_connected.get();
    REQUIRE(connections_become(1));
    round_trip(*sites.owner, 64, round);
    round_trip(*sites.user, 64, round);
    sites.user->run([](ProcessState& state) { result(state.node->disconnect("owner")); });
    REQUIRE(connections_become(0));
  }
}

TEST_CASE("a link that times out leaves the link of the other direction alive", "[links]") {
  // The larger put does not fit in the sockets, so its deadline passes in the middle of a frame.
  const std::size_t size = GENERATE(1, 16 * 1024) * KiB;
  CAPTURE(size);
  Pair pair(tcp_carried(), size);
  const Segment own = pair.node.allocate("data", MiB);
  pair.owner.open("user");
  pair.owner.run(
      [](ProcessState& state) { std::memset(state.bytes().data(), 1, state.bytes().size()); });

  Bytes block(size, std::byte{2});
  pair.owner.stop();
  Request<> put = pair.ep.put(block, pair.data.at(0), {.timeout = 200ms});
  CHECK(outcome(pair.ep.flush({.timeout = 200ms})) == errc::timed_out);
  std::ignore = outcome(put);
  REQUIRE(eventually([&] { return pair.ep.status() != ok; }));
  std::memset(block.data(), 3, size);
  pair.owner.resume();

  round_trip(pair.owner, MiB, 1);
  CHECK(has_pattern(own.bytes(), 1));
  // The rest of the broken frame must not land, whether it came from the buffer or was padding.
  CHECK(holds_only(pair.owner, std::byte{1}, std::byte{2}));
  pair.reconnect();
  round_trip(pair.ep, pair.data, KiB, 2);
  CHECK(pair.owner.run([](ProcessState& state) { return state.ep.status(); }) == ok);
}

TEST_CASE("a small get does not wait behind the puts of another Endpoint", "[links]") {
  constexpr std::size_t count = 4096;
  const Bytes block(MiB);
  std::uint64_t word = 0;
  // Continuations run in the order in which their requests ended, however late this thread runs.
  const auto ended = std::make_shared<std::atomic<std::size_t>>(0);
  const auto ended_before_get = std::make_shared<std::promise<std::size_t>>();
  Pair pair(tcp_carried(), MiB);
  const Endpoint other = pair.connect();

  pair.owner.stop();
  std::vector<Request<>> puts(count);
  for (Request<>& put : puts) {
    put = pair.ep.put(block, pair.data.at(0));
    put.then([ended](const Request<>&) { ++*ended; });
  }
  Request<> get = other.get(writable_bytes_of(word), pair.data.at(0));
  get.then([=](const Request<>&) { ended_before_get->set_value(*ended); });
  pair.owner.resume();

  REQUIRE(outcome(get) == ok);
  // The sockets' buffers hold a few of the puts.
  CHECK(ended_before_get->get_future().get() < count / 16);
  for (Request<>& put : puts) put.cancel();
  for (Request<>& put : puts) std::ignore = outcome(put);
}

TEST_CASE("the replies to a peer's gets do not hold back a node's own operations", "[links]") {
  constexpr std::size_t count = 4096;
  Bytes block(MiB);
  const TcpJob job;
  const Node owner(job.options("owner"));
  const Node reader(job.options("reader"));
  const Segment data = owner.allocate("data", MiB);
  const Endpoint to_owner = result(reader.connect("owner"));
  const Endpoint to_reader = result(owner.connect("reader"));
  const RemoteSegment remote = result(to_owner.open("data"));

  std::vector<Request<>> gets(count);
  for (Request<>& get : gets) get = to_owner.get(block, remote.at(0));
  result(to_reader.notify("through"));
  CHECK_FALSE(gets.back().done());
  for (Request<>& get : gets) get.cancel();
  for (Request<>& get : gets) std::ignore = outcome(get);
}

}  // namespace
}  // namespace farpoint::test
