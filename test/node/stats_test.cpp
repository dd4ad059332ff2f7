#include "node/stats.hpp"

#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

/// Sums the traffic with `peer` over all rails.
Traffic traffic_of(const Stats& stats, const std::string& peer, Traffic::Direction direction) {
  Traffic sum;
  for (const Traffic& each : stats.traffic) {
    if (each.peer != peer || each.direction != direction) continue;
    for (const auto count : {&Traffic::bytes_sent, &Traffic::bytes_received, &Traffic::operations,
                             &Traffic::in_flight, &Traffic::errors}) {
      sum.*count += each.*count;
    }
    sum.last_error += each.last_error;
  }
  return sum;
}

Traffic sent_by(const Pair& pair) {
  return traffic_of(pair.node.stats(), pair.owner_name, Traffic::Direction::outgoing);
}

VARIANT_TEST("statistics count every byte and operation on the path that took it", "[node][verbs]",
             .feature = "stats") {
  Pair pair(variant, 4 * MiB);
  Bytes bytes = pattern(3 * MiB, 1);
  const std::span<std::byte> all(bytes);
  Batch batch;
  for (std::size_t i = 0; i < 10; ++i) batch.add(all.subspan(200 * i, 100), pair.data.at(200 * i));
  result(pair.ep.put(all.first(8), pair.data.at(0)));
  result(pair.ep.put(all, pair.data.at(0)));
  result(pair.ep.put(batch));
  result(pair.ep.get(batch));
  result(pair.ep.get(all.first(200 * KiB), pair.data.at(0)));
  result(pair.ep.flush());

  const Traffic sum = sent_by(pair);
  CHECK(sum.bytes_sent == 8 + 3 * MiB + 1000);
  CHECK(sum.bytes_received == 1000 + 200 * KiB);
  CHECK(sum.operations == 5);
  CHECK(sum.in_flight + sum.errors == 0);
  const Traffic first = pair.node.stats().traffic.at(0);
  CHECK(first.path == variant.path);
  CHECK(first.transport == variant.family);
  CHECK_FALSE(pair.data.route().reason.empty());
  CHECK_THAT(first.reason, contains(pair.data.route().reason.substr(0, 15)));

  const Traffic served = traffic_of(result(detail::peer_stats(pair.ep)), pair.node.self().name,
                                    Traffic::Direction::incoming);
  CHECK(served.bytes_received == (variant.path == Path::carried ? sum.bytes_sent : 0));
  CHECK(served.bytes_sent == (variant.path == Path::carried ? sum.bytes_received : 0));
}

TEST_CASE("statistics show work in flight and errors, and keep counting after a reconnection",
          "[node]") {
  Pair pair(tcp_carried());
  const Bytes word(8);
  REQUIRE(outcome(pair.ep.put(word, pair.data.at(60))) == errc::out_of_bounds);
  CHECK(sent_by(pair).errors == 1);
  CHECK_THAT(sent_by(pair).last_error, contains("offset 60"));

  result(pair.ep.put(word, pair.data.at(0)));
  pair.owner.stop();
  std::array stuck{pair.ep.put(word, pair.data.at(0), {.timeout = 1s}),
                   pair.ep.put(word, pair.data.at(8))};
  CHECK(sent_by(pair).in_flight == 2);
  for (Request<>& request : stuck) REQUIRE(outcome(request) == errc::timed_out);
  pair.owner.resume();
  pair.reconnect();
  result(pair.ep.put(word, pair.data.at(0)));
  const Traffic sum = sent_by(pair);
  CHECK(sum.in_flight == 0);
  CHECK(sum.errors == 4);  // The link and its two puts.
  CHECK(sum.bytes_sent == 16);
}

TEST_CASE("threads that share a mapping lose no count", "[node][threads]") {
  Pair pair(shm_mapped(), 4096);
  const Bytes word(8);
  in_parallel(12, [&](std::size_t thread) {
    for (int i = 0; i < 6000; ++i) {
      pair.ep.put(word, pair.data.at(8 * thread));
      if (i % 1000 == 0) pair.node.stats();
    }
  });
  REQUIRE(pair.withdraw() == ok);
  CHECK(sent_by(pair).operations == 72'000);
  CHECK(sent_by(pair).bytes_sent == 8 * 72'000);
}

}  // namespace
}  // namespace farpoint::test
