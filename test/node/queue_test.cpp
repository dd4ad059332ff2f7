#include <poll.h>

#include <set>

#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

bool readable(int fd, Duration time = 0s) {
  pollfd event{fd, POLLIN, 0};
  return ::poll(&event, 1, static_cast<int>(scaled(time) / 1ms)) == 1;
}

Completion next_of(const Queue& queue) {
  std::vector<Completion> some = queue.wait(scaled(hang_limit), 1);
  ensure(some.size() == 1, "a completion comes");
  return std::move(some.front());
}

VARIANT_TEST("a queue wakes a program that only sleeps on it, and reports each transfer",
             "[node][verbs]", .feature = "requests") {
  Pair pair(variant, 3 * MiB);
  Bytes bytes = pattern(3 * MiB, 1);
  const std::span<std::byte> all(bytes);
  Batch batch;
  for (std::size_t i = 0; i < 10; ++i) batch.add(all.subspan(200 * i, 100), pair.data.at(200 * i));
  const Queue queue = pair.node.queue();
  const auto report_of = [&](auto request) {
    CHECK_FALSE(readable(queue.fd()));
    const Deadline start = Clock::now();
    queue.add(request(), 7);
    REQUIRE(readable(queue.fd(), hang_limit));
    const std::vector<Completion> done = queue.poll();
    REQUIRE(done.size() == 1);
    CHECK(done[0].id == 7);
    CHECK(done[0].status == ok);
    CHECK(done[0].report.queued <= done[0].report.total);
    CHECK(done[0].report.total <= Clock::now() - start);
    return done[0].report;
  };
  const auto moved = [&](const Report& report, std::uint64_t size, std::uint64_t blocks) {
    return report.bytes == size && report.blocks == blocks && report.path == variant.path;
  };

  for (const std::size_t size : {3 * MiB, 128 * KiB}) {
    const Report report = report_of([&] { return pair.ep.put(all.first(size), pair.data.at(0)); });
    CHECK(moved(report, size, 1));
    CHECK(report.total > 0s);
  }
  CHECK(pair.holds(bytes));
  const Report word = report_of([&] { return pair.ep.get(all.first(8), pair.data.at(0)); });
  CHECK(moved(word, 8, 1));
  CHECK((word.total == 0s) == (variant.path == Path::mapped));
  CHECK(moved(report_of([&] { return pair.ep.get(batch); }), 1000, 10));
  CHECK(moved(report_of([&] { return pair.ep.put(batch, {.notify = "all"}); }), 1000, 10));
  CHECK(report_of([&] { return pair.ep.notify("abc"); }).bytes == 3);
  CHECK(report_of([&] { return pair.ep.flush(); }).path == Path::automatic);
  CHECK(queue.size() == 0);
}

TEST_CASE("a report counts the wait behind a fence as time queued", "[node]") {
  Pair pair(tcp_carried());
  const Queue queue = pair.node.queue();
  const Bytes word(8);
  pair.owner.stop();
  queue.add(pair.ep.put(word, pair.data.at(0)), 1);
  pair.ep.fence();
  const Request<> fenced = pair.ep.put(word, pair.data.at(8));
  queue.add(fenced, 2);
  CHECK(queue.wait(50ms).empty());
  CHECK(fenced.report().bytes == 0);
  pair.owner.resume();
  const Report first = next_of(queue).report;
  CHECK(first.queued < first.total);
  CHECK(next_of(queue).report.queued > first.queued);
  CHECK(fenced.report().queued > first.queued);
}

TEST_CASE("a queue gives the values of requests of any type, and cancels by id", "[node]") {
  Pair pair(shm_mapped());
  const Queue queue = pair.node.queue();
  queue.add(pair.node.connect("user"), 1);
  const Completion connected = next_of(queue);
  const auto self = connected.value<Endpoint>();
  CHECK(thrown([&] { std::ignore = connected.value<Message>(); }).code() == errc::invalid_argument);
  for (const std::uint64_t previous : {0, 5}) {
    queue.add(pair.ep.fetch_add(pair.data.at(0), std::uint64_t{5}), 2);
    CHECK(next_of(queue).value<std::uint64_t>() == previous);
  }

  Bytes into(8);
  Request<Notification> kept = pair.node.next_notification();
  queue.add(kept, 3);
  queue.add(pair.node.recv(1, into), 4);
  queue.add(pair.node.recv(2, into), 4);
  CHECK(queue.poll().empty());
  CHECK(queue.size() == 3);
  result(self.notify("hello"));
  CHECK(next_of(queue).report.bytes == 5);
  CHECK(kept.wait().payload == "hello");
  CHECK(queue.cancel(3) == 0);
  CHECK(queue.cancel(4) == 2);
  CHECK(queue.poll(1).at(0).status == errc::cancelled);
  CHECK(readable(queue.fd()));
  CHECK(queue.poll().at(0).status == errc::cancelled);
  CHECK_FALSE(readable(queue.fd()));
  CHECK(thrown([&] { queue.add(Request<>(), 0); }).code() == errc::invalid_argument);
}

TEST_CASE("a failure counts as seen once its completion is returned", "[node]") {
  Pair pair(shm_mapped());
  const Bytes word(8);
  Queue queue = pair.node.queue();
  queue.add(pair.ep.put(word, pair.data.at(60)), 1);
  const Completion done = next_of(queue);
  CHECK(done.status == errc::out_of_bounds);
  CHECK(mentions(done.error.value(), "offset 60"));
  CHECK(outcome(pair.ep.flush()) == ok);

  queue.add(pair.ep.put(word, pair.data.at(60)), 2);
  queue = {};
  CHECK(outcome(pair.ep.flush()) == errc::out_of_bounds);
}

TEST_CASE("a receive in a queue consumes only what the program has seen", "[node]") {
  const Job job;
  const Node node(job.options("loop"));
  const Endpoint ep = result(node.connect("loop"));
  Bytes into(8);
  Queue queue = node.queue();
  queue.add(node.recv(1, into), 1);
  queue.add(node.recv(2, into), 2);
  result(ep.send(1, pattern(8, 1)));
  queue = node.queue();
  result(ep.send(2, pattern(8, 2)));
  CHECK(node.probe(2));
  CHECK(has_pattern(into, 1));
  {
    const Request<Message> dropped = node.recv(1, into);
    queue.add(dropped, 3);
  }
  CHECK(next_of(queue).status == errc::cancelled);
  queue.add(node.recv(1, into), 4);
  CHECK(next_of(queue).report.bytes == 8);
  CHECK_FALSE(node.probe(1));

  result(ep.notify("once"));
  queue.add(node.next_notification(), 5);
  CHECK(next_of(queue).status == ok);
  queue.add(node.next_notification(), 6);
  CHECK(next_of(queue).value<Notification>().payload == "once");
  CHECK(node.notifications().empty());
}

TEST_CASE("threads that share a queue get each completion once", "[node][threads]") {
  Pair pair(tcp_carried());
  const Queue queue = pair.node.queue();
  CHECK_FALSE(readable(queue.fd()));
  const Bytes word(8);
  constexpr std::size_t each = 500;
  std::array<std::vector<std::uint64_t>, 2> seen;
  in_parallel(4, [&](std::size_t thread) {
    for (std::size_t i = 0; i < each; ++i) {
      if (thread < 2) {
        queue.add(pair.ep.put(word, pair.data.at(0)), thread * each + i);
      } else {
        seen.at(thread - 2).push_back(next_of(queue).id);
      }
    }
  });
  std::set<std::uint64_t> ids(seen[0].begin(), seen[0].end());
  ids.insert(seen[1].begin(), seen[1].end());
  CHECK(ids.size() == 2 * each);
  CHECK_FALSE(readable(queue.fd()));
}

VARIANT_TEST("the notification descriptor is readable exactly while some are unread", "[node]",
             .feature = "notifications", .rows = "shm,tcp", .paths = "first") {
  Pair pair(variant);
  const int fd = pair.node.notification_fd();
  CHECK_FALSE(readable(fd));
  CHECK(pair.node.notifications().empty());
  // These are more than the inbox holds, so reading must give the sender credit.
  constexpr std::size_t count = 3000;
  auto sent = pair.owner.start([](ProcessState& state) {
    const Endpoint ep = result(state.node->connect("user"));
    for (std::size_t i = 0; i + 1 < count; ++i)
      std::ignore = ep.notify(std::to_string(i) + std::string(4 * KiB, ' '));
    result(ep.notify("last"));
  });
  for (std::size_t next = 0; next + 1 < count;) {
    ensure(readable(fd, hang_limit), "the descriptor wakes the program");
    const std::vector<Notification> notes = pair.node.notifications(count - 1 - next);
    ensure(!notes.empty(), "a notification is there");
    for (const Notification& note : notes)
      ensure(note.sender == "owner" && std::stoul(note.payload) == next++, "they come in order");
  }
  sent.get();
  CHECK(readable(fd));
  {
    const Request<Notification> dropped = pair.node.next_notification();
    CHECK_FALSE(readable(fd));
  }
  CHECK(readable(fd));
  CHECK(pair.node.notifications().at(0).payload == "last");
  CHECK_FALSE(readable(fd));
}

}  // namespace
}  // namespace farpoint::test
