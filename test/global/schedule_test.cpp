// The checker of the schedules, and the tests that run them.

#include "global/schedule.hpp"

#include "node/helpers.hpp"
#include "support/test.hpp"

namespace farpoint::global::detail {

void Schedule::check() {
  for (Member home = 1; home <= members; ++home) {
    for (std::uint64_t block = 0; block < blocks; ++block) check_word(home, block);
  }
  for (Access& access : accesses_) {
    if (access.ended_at == INT_MAX && access.call->done()) check_ended(access);
  }
}

void Schedule::check_word(Member home, std::uint64_t block) {
  const std::uint64_t value = process(home).memory[block * block_size / 8];
  for (Process& reader : processes_) {
    std::uint64_t cached = 0;
    if (reader.died || reader.now() >= reader.protocol->session(home).lease_end() ||
        !reader.protocol->cache().read({home, block * block_size},
                                       std::as_writable_bytes(std::span(&cached, 1)),
                                       pick(50) == 0))
      continue;
    ++events_["a block is cached"];
    expect(cached == value, "a cached block is current");
    expect(now_ < process(home).died.value_or(now_) + lease_time, "a dead home's blocks expire");
  }

  const std::uint64_t before = std::exchange(last_seen_[home - 1][block], value);
  if (before == value) return;
  if (before != 0) accesses_[before - 1].replaced_at = step_;
  const Access& write = accesses_.at(value - 1);
  const bool put = write.call->request.verb == Verb::begin_put;
  expect(write.replaced_at == INT_MAX, "a write takes effect once");
  // Calls from and to an expelled member fail at once, and nobody takes its word any more.
  const bool disowned = (expelled_ & (member_bit(write.caller) | member_bit(home))) != 0;
  expect(write.ended_at == INT_MAX || put || disowned,
         "a write does not take effect after it has ended");
  for (std::uint64_t other = 1; other <= accesses_.size(); ++other) {
    const Access& it = accesses_[other - 1];
    if (it.home != home || it.ended_at == INT_MAX || it.call->error) continue;
    const Message& request = it.call->request;
    if (request.verb == Verb::expel) {
      expect(request.value != write.caller, "an expelled member writes nothing");
    } else if (request.verb >= Verb::write && request.verb <= Verb::begin_put &&
               request.offset == block * block_size) {
      expect(other <= value || it.caller != write.caller, "one member's writes keep their order");
      expect(it.posted_at <= write.ended_at || disowned,
             "a failed write never follows a later one");
    }
  }
}

void Schedule::check_ended(Access& access) {
  access.ended_at = step_;
  const Message& request = access.call->request;
  if (const auto& error = access.call->error) {
    ++events_[error->code().message()];
    return;
  }
  if (request.verb == Verb::fetch) {
    const std::uint64_t now = last_seen_[access.home - 1][request.offset / block_size];
    expect(access.fetched == 0 ? now == 0 || std::ranges::none_of(
                                                 accesses_,
                                                 [&](const Access& it) {
                                                   return it.home == access.home &&
                                                          it.ended_at < access.posted_at &&
                                                          it.call->request.verb == Verb::write &&
                                                          !it.call->error &&
                                                          it.call->request.offset == request.offset;
                                                 })
                               : accesses_.at(access.fetched - 1).replaced_at >= access.posted_at,
           "a read returns a value that the word had during it");
  }
  if (request.verb == Verb::heap) check_heap(access);
  const auto outcome = static_cast<LockOutcome>(access.call->answer.flag);
  if (request.verb != Verb::lock || request.count == 0 || outcome > LockOutcome::recovered) return;
  ++events_[outcome == LockOutcome::granted ? "a lock is granted" : "a lock is recovered"];
  for (const Access& other : accesses_) {
    const Message& its = other.call->request;
    expect(!other.holds_lock || its.offset >= request.offset + request.count ||
               request.offset >= its.offset + its.count ||
               (is_shared(static_cast<LockKind>(its.flag)) &&
                is_shared(static_cast<LockKind>(request.flag))) ||
               (expelled_ & (member_bit(other.caller) | member_bit(access.caller))) != 0,
           "locks exclude each other");
  }
  access.holds_lock = true;
}

void Schedule::check_heap(Access& access) {
  const Message& request = access.call->request;
  const bool found = access.call->answer.value != 0;
  if (static_cast<HeapOp>(request.flag) == HeapOp::free)
    return expect(found, "a block is freed once");
  if (!found) return;
  ++events_["a block is allocated"];
  for (const Access& other : accesses_) {
    const Message& its = other.call->request;
    expect(!other.holds_block || other.home != access.home ||
               its.offset >= request.offset + request.count ||
               request.offset >= its.offset + its.count,
           "blocks share no line");
  }
  access.holds_block = true;
}

namespace {

TEST_CASE("the cache and the locks keep the model under random schedules", "[global]") {
  const auto first = static_cast<unsigned>(test::env_number("FARPOINT_TEST_MODEL_SEED", 1));
  const auto count = static_cast<unsigned>(
      test::env_number("FARPOINT_TEST_MODEL_SCHEDULES", test::sanitized ? 60 : 400));
  Schedule::Events events;
  for (unsigned seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    REQUIRE(Schedule(seed, Schedule::Fault::none, events).run() == "");
  }
  for (const std::string& event :
       {std::string("a block is cached"), std::string("a link is mended"),
        std::string("a lock is granted"), std::string("a block is allocated"),
        make_error_code(errc::timed_out).message(), make_error_code(errc::unreachable).message(),
        make_error_code(errc::peer_lost).message()}) {
    CAPTURE(event);
    CHECK(events[event] > 0);
  }
  if (count >= 400) CHECK(events["a lock is recovered"] > 0);
}

TEST_CASE("the checker of the schedules catches a dropped invalidation", "[global]") {
  Schedule::Events events;
  unsigned caught = 0;
  for (unsigned seed = 1; seed <= 20; ++seed) {
    const std::string broken = Schedule(seed, Schedule::Fault::dropped_invalidation, events).run();
    caught += broken.ends_with("a cached block is current") ? 1 : 0;
  }
  CHECK(caught >= 10);
}

}  // namespace
}  // namespace farpoint::global::detail
