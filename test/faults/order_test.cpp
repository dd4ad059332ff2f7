// Failures that happen between two calls of the program, and which call must then report them.

#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

VARIANT_TEST("a close or a node's flush that follows the link's end reports what was lost",
             "[faults]", .feature = "failure", .rows = "shm,tcp") {
  const bool by_close = GENERATE(true, false);
  const Pages source(256 * MiB);
  Pair pair(variant, source.bytes().size());
  pair.owner.stop();
  pair.ep.send(1, source.bytes());
  pair.ep.put(source.bytes(), pair.data.at(0));
  std::ignore = pair.node.disconnect("owner");
  CHECK(outcome(by_close ? pair.ep.close() : pair.node.flush()) == errc::cancelled);
}

TEST_CASE("a notification stays behind a failed put that follows a failed send", "[faults]") {
  const Pages source(64 * MiB);
  Pair pair(tcp_carried(), source.bytes().size());
  pair.owner.stop();
  Request<> sent = pair.ep.send(1, source.bytes());
  Request<> put = pair.ep.put(source.bytes(), pair.data.at(0));
  Request<> notified = pair.ep.notify("too early");
  sent.cancel();
  put.cancel();
  pair.owner.resume();
  CHECK(outcome(put) == errc::cancelled);
  CHECK(outcome(notified) == errc::cancelled);
  CHECK(outcome(pair.ep.notify("next")) == ok);
  CHECK(pair.next_notification() == "next");
}

TEST_CASE("a failure is logged when its request and its endpoint are both gone", "[faults]") {
  const LogLines log(LogLevel::warn);
  const Bytes message(MiB);
  const Pair pair(shm_mapped());
  pair.connect().send(1, message, {.timeout = 50ms});
  CHECK(eventually([&] { return log.count("no recv took the message") == 1; }));
  std::ignore = pair.ep.open("nothing", {.timeout = scaled(200ms)});
  CHECK(eventually([&] { return log.count("nothing") == 1; }));
}

TEST_CASE("a message that status has seen is not delivered again", "[faults]") {
  Pair pair(shm_mapped());
  const Endpoint self = result(pair.node.connect("user"));
  Bytes into(8);
  REQUIRE(outcome(self.send(1, pattern(8, 1))) == ok);
  CHECK(pair.node.recv(1, into).status() == ok);
  CHECK_FALSE(pair.node.probe(1).has_value());
}

}  // namespace
}  // namespace farpoint::test
