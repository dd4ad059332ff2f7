#include <array>

#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

/// Makes the owner send a pattern, seeded by its size, without waiting for the send to end.
void owner_sends(Pair& pair, std::uint64_t tag, std::size_t size) {
  pair.owner.run(
      [](ProcessState& state, std::uint64_t message_tag, std::size_t message_size) {
        if (state.buffers.empty()) state.ep = result(state.node->connect("user"));
        state.buffers.push_back(pattern(message_size, message_size));
        state.requests.push_back(state.ep.send(message_tag, state.buffers.back()));
      },
      tag, size);
}

void owner_finishes(Pair& pair) {
  pair.owner.run([](ProcessState& state) {
    for (auto& request : state.requests) result(request);
  });
}

VARIANT_TEST("notifications arrive once, in order, whole and with their sender", "[node][verbs]",
             .feature = "notify") {
  Pair pair(variant, MiB);
  const std::string binary("a\0b\xff\n", 5);
  Bytes block = pattern(MiB, 1);
  pair.ep.notify("");
  pair.ep.put(block, pair.data.at(0), {.notify = "put"});
  pair.ep.notify(binary);
  pair.ep.notify(std::string(limits::notification_size, 'x'));
  for (int i = 0; i < 200; ++i) pair.ep.notify(std::to_string(i));

  CHECK(pair.owner.run([](ProcessState& state) {
    return result(state.node->next_notification()).sender;
  }) == "user");
  CHECK(pair.next_notification() == "put");
  CHECK(pair.holds(block));
  CHECK(pair.next_notification() == binary);
  pair.owner.run([](ProcessState& state) {
    const auto next = [&] { return result(state.node->next_notification()).payload; };
    ensure(next() == std::string(limits::notification_size, 'x'), "the longest is whole");
    for (int i = 0; i < 200; ++i) ensure(next() == std::to_string(i), "they are in order");
  });
  REQUIRE(outcome(pair.ep.flush()) == ok);

  // A get's notification tells the owner that it may reuse the memory.
  Request<> got = pair.ep.get(block, pair.data.at(0), {.notify = "got"});
  CHECK(pair.next_notification() == "got");
  pair.fill(2);
  REQUIRE(outcome(got) == ok);
  CHECK(has_pattern(block, 1));
}

VARIANT_TEST("a message of any size arrives, before or after its receive", "[node][verbs]",
             .feature = "tag", .paths = "first") {
  Pair pair(variant);
  for (const std::size_t size :
       std::initializer_list<std::size_t>{0, 1, 257, 64 * KiB, 64 * KiB + 1, 3 * MiB + 1}) {
    for (const bool expected : {true, false}) {
      CAPTURE(size, expected);
      Bytes into(size + 8);
      Request<Message> receive;
      if (expected) receive = pair.node.recv(UINT64_MAX, into);
      owner_sends(pair, UINT64_MAX, size);
      if (!expected) {
        REQUIRE(eventually([&] { return pair.node.probe(UINT64_MAX).has_value(); }));
        CHECK(pair.node.probe(UINT64_MAX).value_or(Message{.sender = "", .size = 9}).size == size);
        receive = pair.node.recv(UINT64_MAX, into);
      }
      const Message message = result(receive);
      CHECK(message.sender == pair.owner_name);
      CHECK(message.tag == UINT64_MAX);
      CHECK(message.size == size);
      CHECK(has_pattern(std::span(into).first(size), size));
      CHECK(same(std::span(into).last(8), Bytes(8)));
      CHECK_FALSE(pair.node.probe(UINT64_MAX).has_value());
    }
  }
  owner_finishes(pair);
}

VARIANT_TEST("messages match by tag and mask, in the order sent", "[node]", .feature = "tag",
             .paths = "first") {
  Pair pair(variant);
  owner_sends(pair, 0xA1, MiB);
  owner_sends(pair, 0xB1, 2);
  owner_sends(pair, 0xA2, 3);
  owner_sends(pair, 0xA1, 4);
  owner_sends(pair, 0xC0, 5);
  Bytes into(MiB);
  const auto take = [&](TagFilter filter) { return result(pair.node.recv(filter, into)).size; };

  CHECK(take({.tag = 0xC0}) == 5);
  CHECK_FALSE(pair.node.probe(0xA0).has_value());
  CHECK(pair.node.probe({.tag = 0x02, .mask = 0x0F}).value_or(Message{}).tag == 0xA2);
  CHECK(take({.tag = 0xAF, .mask = 0xF0}) == MiB);
  CHECK(take({.tag = 0xA1}) == 4);
  CHECK(take({.mask = 0}) == 2);
  CHECK(take({.mask = 0}) == 3);

  // Receives that wait are served in the order posted.
  std::array<Bytes, 2> buffers{Bytes(8), Bytes(8)};
  Request<Message> first = pair.node.recv(TagFilter{.mask = 0}, buffers[0]);
  Request<Message> second = pair.node.recv(7, buffers[1]);
  owner_sends(pair, 7, 6);
  owner_sends(pair, 7, 7);
  CHECK(result(first).size == 6);
  CHECK(result(second).size == 7);
  owner_finishes(pair);
}

VARIANT_TEST("a short send ends on arrival, and a long one when a recv takes it", "[node]",
             .feature = "tag", .paths = "first") {
  Pair pair(variant);
  const Bytes message = pattern(64 * KiB + 1, 1);
  Request<> long_send = pair.ep.send(1, message);
  REQUIRE(outcome(pair.ep.send(2, std::span(message).first(64 * KiB))) == ok);
  CHECK(pair.owner.run([](ProcessState& state) { return state.node->probe(2).has_value(); }));
  CHECK_FALSE(long_send.done());
  CHECK(pair.owner.run([](ProcessState& state) {
    Bytes into(64 * KiB + 1);
    result(state.node->recv(1, into));
    return has_pattern(into, 1);
  }));
  CHECK(outcome(long_send) == ok);
}

VARIANT_TEST("a message that does not fit gives truncated and stays queued", "[node]",
             .feature = "tag", .paths = "first") {
  Pair pair(variant);
  for (const std::size_t size : {std::size_t{100}, MiB}) {
    CAPTURE(size);
    Bytes into(size);
    const auto too_short = std::span(into).first(size - 1);
    Request<Message> waiting = pair.node.recv(1, too_short);
    owner_sends(pair, 1, size);
    CHECK(outcome(waiting) == errc::truncated);
    CHECK(outcome(pair.node.recv(1, too_short)) == errc::truncated);
    CHECK(same(into, Bytes(size)));
    CHECK(result(pair.node.recv(1, into)).size == size);
    CHECK(has_pattern(into, size));
  }
  owner_finishes(pair);
}

VARIANT_TEST("a dropped or cancelled receive consumes nothing", "[node]", .feature = "tag",
             .paths = "first") {
  Pair pair(variant);
  Bytes abandoned(100);
  std::ignore = pair.node.recv(1, abandoned);
  std::ignore = pair.node.next_notification();
  Request<Message> receive = pair.node.recv(1, abandoned);
  Request<Notification> next = pair.node.next_notification();
  receive.cancel();
  next.cancel();
  CHECK(outcome(receive) == errc::cancelled);
  CHECK(outcome(next) == errc::cancelled);

  owner_sends(pair, 1, 100);
  owner_finishes(pair);
  pair.owner.run([](ProcessState& state) {
    result(state.ep.notify("first"));
    result(state.ep.notify("second"));
  });
  CHECK(same(abandoned, Bytes(100)));

  // These two complete at once, but are dropped before their results are read.
  std::ignore = pair.node.recv(1, abandoned);
  std::ignore = pair.node.next_notification();

  Bytes into(100);
  CHECK(result(pair.node.recv(1, into)).size == 100);
  CHECK(has_pattern(into, 100));
  CHECK(result(pair.node.next_notification()).payload == "first");
  CHECK(result(pair.node.next_notification()).payload == "second");
}

TEST_CASE("a long message that arrives after its receive's wait has given up is not lost",
          "[node]") {
  const Job job;
  const Node node(job.options("loop"));
  const Endpoint ep = result(node.connect("loop"));
  const Bytes message = pattern(MiB, 1);
  {
    Bytes abandoned(MiB);
    Request<Message> receive = node.recv(1, abandoned);
    CHECK_FALSE(receive.wait_for(0s));
    REQUIRE(outcome(ep.send(1, message)) == ok);
  }
  Bytes into(MiB);
  CHECK(node.recv(1, into).done());
  CHECK(same(into, message));
}

VARIANT_TEST("a notification is acknowledged when a peer that always answered falls silent",
             "[node]", .feature = "notify", .rows = "shm,tcp", .paths = "first") {
  const Job job(variant);
  const Node asker(job.options("asker"));
  const Node answerer(job.options("answerer"));
  const Endpoint there = result(asker.connect("answerer"));
  const Endpoint back = result(answerer.connect("asker"));
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < 3; ++i) {
      there.notify("question");
      REQUIRE(result(answerer.next_notification()).payload == "question");
      back.notify("answer");
      REQUIRE(result(asker.next_notification()).payload == "answer");
    }
    Request<> unanswered = there.notify("last");
    REQUIRE(result(answerer.next_notification()).payload == "last");
    REQUIRE(outcome(unanswered) == ok);
  }
}

}  // namespace
}  // namespace farpoint::test
