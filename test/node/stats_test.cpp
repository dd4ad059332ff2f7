#include "node/stats.hpp"

#include "node/fixture.hpp"
#include "transfer/initiator/gate.hpp"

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
    sum.latency.sum += each.latency.sum;
    for (std::size_t i = 0; i < Latency::buckets; ++i)
      sum.latency.counts.at(i) += each.latency.counts.at(i);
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
  CHECK(sum.latency.count() == 5);
  CHECK(sum.latency.sum > 0s);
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
  CHECK(sum.latency.count() == 2);
}

TEST_CASE("a latency lands in the bucket of the time that the request reports", "[node]") {
  Pair pair(GENERATE(shm_mapped(), tcp_carried()), 128 * KiB);
  const Bytes block(128 * KiB);
  const Queue queue = pair.node.queue();
  queue.add(pair.ep.put(block, pair.data.at(0)), 0);
  const Duration time = queue.wait().at(0).report.total;
  const Latency latency = sent_by(pair).latency;
  CHECK(latency.sum == time);
  CHECK(latency.quantile(1).value() >= time);
  CHECK(latency.quantile(0).value() / 2 < time);
}

TEST_CASE("a histogram's bounds are inclusive, and its quantiles are bounds", "[node]") {
  for (std::size_t i = 0; i + 1 < Latency::buckets; ++i) {
    CHECK(Latency::bucket_of(Latency::bound(i)) == i);
    CHECK(Latency::bucket_of(Latency::bound(i) + 1ns) == i + 1);
  }
  CHECK(Latency::bucket_of(Duration::max()) == Latency::buckets - 1);
  Latency latency;
  CHECK_FALSE(latency.quantile(0.5));
  latency.counts[3] = 99;
  latency.counts[5] = 1;
  CHECK(latency.quantile(0.99) == 1us);
  CHECK(latency.quantile(0.995) == 4us);
  CHECK(error_of([&] { std::ignore = latency.quantile(99); }) == errc::invalid_argument);
}

TEST_CASE("sampled copies stand for all, and favour no place in a program's loop", "[node]") {
  detail::Gate gate;
  std::array<std::uint64_t, 4> by_place{};
  std::uint64_t total = 0;
  std::uint64_t timed = 0;
  for (std::uint64_t count = 1; count <= 1'000'000; ++count) {
    const unsigned weight = gate.take_sample();
    const detail::Gate::Pass pass(gate, detail::Direction::put, 1);
    total += weight;
    timed += weight != 0 ? 1 : 0;
    by_place.at(count % by_place.size()) += weight;
    ensure(std::max(total, count) - std::min(total, count) <= count / 64, "the count stays close");
  }
  CHECK(timed < 2000);
  CHECK(std::ranges::min(by_place) > 200'000);
}

TEST_CASE("statistics show what waits in the inbox", "[node]") {
  const Job job;
  const Node node(job.options("loop"));
  const Endpoint ep = result(node.connect("loop"));
  const auto depth = [&] {
    const Stats::Inbox inbox = result(detail::peer_stats(ep)).inbox;
    return std::array{inbox.notifications, inbox.messages, inbox.bytes};
  };
  Bytes message(100);
  result(ep.notify("abc"));
  result(ep.notify("de"));
  result(ep.send(1, message));
  CHECK(depth() == std::array<std::uint64_t, 3>{2, 1, 105});
  CHECK(node.notifications(1).size() == 1);
  result(node.recv(1, message));
  CHECK(depth() == std::array<std::uint64_t, 3>{1, 0, 2});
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
  CHECK(sent_by(pair).latency.count() > 60'000);
  CHECK(sent_by(pair).latency.count() < 84'000);
}

}  // namespace
}  // namespace farpoint::test
