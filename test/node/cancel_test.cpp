// What a cancel stops, and what it leaves alone.

#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

/// A pair whose owner is stopped behind a full window, so that nothing posted now can leave.
struct HeldUp : Pair {
  explicit HeldUp(const Variant& chosen) : Pair(chosen, 64 * MiB) {
    result(ep.put(Bytes(8), data.at(0)));
    owner.stop();
    ep.put(filler.bytes(), data.at(MiB));
  }
  HeldUp(const HeldUp&) = delete;
  HeldUp& operator=(const HeldUp&) = delete;
  ~HeldUp() { ep.flush().wait_for(scaled(hang_limit)); }

  /// Puts a block that starts with the word 1 into the numbered slot.
  Request<> put(std::size_t slot, const TransferOptions& options = {}) const {
    return ep.put(block, data.at(slot * block.size()), options);
  }
  bool landed(std::size_t slot) { return word(slot * block.size()) == 1; }
  std::uint64_t errors() const {
    std::uint64_t sum = 0;
    for (const Traffic& traffic : node.stats().traffic) sum += traffic.errors;
    return sum;
  }

  Pages filler{48 * MiB};
  Bytes block = [] {
    Bytes bytes(128 * KiB);
    bytes[0] = std::byte{1};
    return bytes;
  }();
};

VARIANT_TEST("a cancel stops the put's own notification and no other", "[node]",
             .feature = "requests", .rows = "shm,tcp", .paths = "carried,tcp direct") {
  HeldUp pair(variant);
  Request<> first = pair.put(0, {.notify = "first"});
  Request<> second = pair.put(1, {.notify = "second"});
  Request<> flushed = pair.ep.flush();
  first.cancel();
  pair.owner.resume();

  CHECK(outcome(first) == errc::cancelled);
  CHECK(outcome(second) == ok);
  CHECK(outcome(flushed) == ok);
  CHECK(pair.next_notification() == "second");
  CHECK(pair.landed(1));
  CHECK(pair.errors() == 0);
}

VARIANT_TEST("a cancel of a put without a notification stops the next one only", "[node]",
             .feature = "requests", .rows = "shm,tcp", .paths = "carried,tcp direct") {
  HeldUp pair(variant);
  Request<> cancelled = pair.put(0);
  Request<> plain = pair.put(1);
  Request<> vouching = pair.put(2, {.notify = "vouching"});
  pair.ep.notify("later");
  cancelled.cancel();
  pair.owner.resume();

  CHECK(outcome(pair.ep.flush()) == ok);
  CHECK(outcome(plain) == ok);
  const Error error = failure(vouching);
  CHECK(error.code() == errc::cancelled);
  CHECK(mentions(error, "vouched for"));
  CHECK(pair.next_notification() == "later");
  CHECK((pair.landed(1) && pair.landed(2)));
  CHECK(pair.errors() == 0);
}

VARIANT_TEST("a cancel stops what a fence ordered behind it, and nothing posted later", "[node]",
             .feature = "requests", .rows = "shm,tcp", .paths = "carried,tcp direct") {
  HeldUp pair(variant);
  Request<> cancelled = pair.put(0);
  Request<> beside = pair.put(1);
  pair.ep.fence();
  Request<> fenced = pair.put(2);
  pair.put(3, {.notify = "fenced"});
  cancelled.cancel();
  Request<> later = pair.put(4, {.notify = "later"});
  pair.owner.resume();

  CHECK(outcome(later) == ok);
  CHECK(outcome(pair.ep.flush()) == ok);
  CHECK(outcome(beside) == ok);
  CHECK(outcome(fenced) == errc::cancelled);
  CHECK(pair.next_notification() == "later");
  CHECK_FALSE((pair.landed(2) || pair.landed(3)));
  CHECK(pair.errors() == 0);
}

VARIANT_TEST("dropped short puts all land, and a cancel among them stops only its own", "[node]",
             .feature = "requests", .rows = "shm,tcp", .paths = "carried") {
  HeldUp pair(variant);
  const auto posted = [&] {
    std::uint64_t sum = 0;
    for (const Traffic& each : pair.node.stats().traffic) sum += each.operations + each.in_flight;
    return sum;
  };
  const std::uint64_t before = posted();
  constexpr std::size_t count = 3000;
  Bytes model(count * 256);
  Bytes source;
  std::vector<Request<>> kept;
  std::size_t cancelled = 0;
  for (std::size_t i = 0; i < count; ++i) {
    source = pattern(1 + i * 37 % 256, i);
    Request<> put = pair.ep.put(source, pair.data.at(i * 256));
    if (i % 701 == 700) {
      put.cancel();
      // The window keeps a little room for short operations, so it may have left already.
      if (put.status() == errc::cancelled) {
        ++cancelled;
        continue;
      }
    }
    copy_to(model, i * 256, source);
    if (i % 503 == 502) kept.push_back(std::move(put));
  }
  CHECK(posted() - before == count);
  CHECK(cancelled != 0);
  for (const Request<>& put : kept) CHECK_FALSE(put.done());
  pair.owner.resume();

  for (Request<>& put : kept) CHECK(outcome(put) == ok);
  CHECK(outcome(pair.ep.flush()) == ok);
  CHECK(same(pair.read(0, model.size()), model));
  CHECK(posted() - before == count);
  CHECK(pair.errors() == 0);
}

}  // namespace
}  // namespace farpoint::test
