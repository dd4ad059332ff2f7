// Locks, and members that die or leave.

#include <thread>

#include "global/trio.hpp"

namespace farpoint::test {
namespace {

struct Line {
  std::uint64_t words[8];
};

TEST_CASE("locks exclude by range and by mode", "[global]") {
  Solo solo;
  gl::Handle other = solo.space.handle();
  const auto lines = solo.h.allocate<Line>(3000);

  gl::Lock held = solo.h.lock(lines + 1500, 2);
  CHECK_FALSE(held.recovered());
  CHECK_FALSE(other.try_lock(lines, 3000));
  CHECK_FALSE(other.try_lock_shared(lines + 1501, 5));
  const Error late = thrown([&] { (void)other.lock(lines, 1501, {.timeout = 20ms}); });
  CHECK(late.code() == errc::timed_out);
  CHECK(mentions(late, "stayed locked for 20 ms"));
  CHECK(error_of([&] { (void)other.recover(lines + 1500, 1, {.timeout = 20ms}); }) ==
        errc::timed_out);
  // The failed attempts have left no part of the range locked.
  CHECK(solo.h.try_lock(lines, 1500));
  CHECK(solo.h.try_lock(lines + 1502, 1498));

  held = solo.h.lock_shared(lines + 10);
  CHECK(other.try_lock(lines + 1500, 2));
  gl::Lock also = other.try_lock_shared(lines, 20);
  CHECK(also);
  held.unlock();
  CHECK_FALSE(held);
  CHECK_FALSE(solo.h.try_lock(lines + 10));
  also.unlock();
  CHECK(solo.h.try_lock(lines, 3000));

  CHECK(error_of([&] { (void)solo.h.lock(lines, 0); }) == errc::invalid_argument);
  CHECK(error_of([&] { (void)solo.h.lock(lines, SIZE_MAX); }) == errc::out_of_bounds);
}

TEST_CASE("locks on overlapping ranges exclude each other and do not deadlock",
          "[global][threads]") {
  Solo solo;
  constexpr std::size_t rounds = 200;
  const auto lines = solo.h.allocate<Line>(8);
  in_parallel(4, [&](std::size_t thread) {
    gl::Handle h = solo.space.handle();
    for (std::size_t i = 0; i < rounds; ++i) {
      const std::size_t first = (thread + i) % 4;
      {
        const gl::Lock lock = h.lock(lines + first, 5);
        for (const auto at : {lines + 3, lines + 4}) {
          h.write(at, Line{{h.read(at).words[0] + 1}});
          if (i % 50 == 0) std::this_thread::sleep_for(100us);
        }
      }
      const gl::Lock lock = h.lock_shared(lines + 3, 2 + first);
      ROLE_CHECK(h.read(lines + 3).words[0] == h.read(lines + 4).words[0]);
    }
  });
  CHECK(solo.h.read(lines + 4).words[0] == 4 * rounds);
}

TEST_CASE("a writer gets its turn among readers that never leave a gap", "[global][threads]") {
  Solo solo;
  const Cell cell = solo.h.allocate<std::uint64_t>(1);
  std::atomic<int> reading = 0;
  in_parallel(2, [&](std::size_t thread) {
    gl::Handle h = solo.space.handle();
    if (thread == 0) {
      ROLE_CHECK(eventually([&] { return reading > 0; }));
      const gl::Lock lock = h.lock(cell, 1, {.timeout = scaled(10s)});
      h.write(cell, 1);
      return;
    }
    // It takes the next lock before it lets go of the last, unless it is turned away.
    const Deadline end = deadline_after(scaled(15s));
    for (gl::Lock last = h.lock_shared(cell); h.read(cell) == 0 && Clock::now() < end;) {
      reading = 1;
      last = h.try_lock_shared(cell);
      if (!last) last = h.lock_shared(cell);
    }
  });
  CHECK(solo.h.read(cell) == 1);
}

TEST_CASE("a stopped holder keeps its lock, and a dead waiter blocks nobody", "[global]") {
  Trio trio(tcp_carried());
  const Cell cell = trio.cell(1);
  const Cell at_waiter = trio.cell(3);
  trio.two.run([](ProcessState& state,
                  Cell at) { member_state(state).held = member_state(state).h.lock(at); },
               cell);
  auto waiter = trio.three.start(
      [](ProcessState& state, Cell at) { (void)member_state(state).h.lock(at); }, cell);
  trio.two.stop();
  CHECK(error_of([&] { (void)trio.h.recover(cell, 1, {.timeout = 400ms}); }) == errc::timed_out);
  // A reader must not get past the stopped holder or the waiting writer either.
  CHECK(error_of([&] { (void)trio.h.lock_shared(cell, 1, {.timeout = 20ms}); }) == errc::timed_out);
  trio.three.kill();
  CHECK_THROWS(waiter.get());
  REQUIRE(eventually(
      [&] { return error_of([&] { trio.h.fetch_add(at_waiter, 0); }) == errc::peer_lost; }));
  trio.two.resume();
  trio.two.run([](ProcessState& state) { member_state(state).held.unlock(); });
  CHECK(trio.h.lock_shared(cell));
  CHECK(trio.h.try_lock(cell));
}

}  // namespace

void check_counter(Trio& trio) {
  INFO("a counter under a lock, from four threads of each member");
  const auto count = [](ProcessState& state, Cell guard, Cell counter, std::uint64_t rounds) {
    in_parallel(4, [&](std::size_t) {
      gl::Handle h = member_state(state).space.handle();
      for (std::uint64_t i = 0; i < rounds; ++i) {
        const gl::Lock lock = h.lock(guard, 1, {.timeout = scaled(30s)});
        h.write(counter, h.read(counter) + 1);
      }
    });
  };
  // The lock and the counter live at different members, so that only the fence of the unlock orders
  // the write.
  const Cell guard = trio.cell(2);
  const Cell counter = trio.cell(3);
  const std::uint64_t rounds = trio.rounds(500);
  auto second = trio.two.start(count, guard, counter, rounds);
  auto third = trio.three.start(count, guard, counter, rounds);
  trio.one.run(count, guard, counter, rounds);
  second.get();
  third.get();
  CHECK(trio.h.read(counter) == 12 * rounds);
}

void check_death(Trio& trio) {
  INFO("a dead holder's waiters are told, and the rest of the space works on");
  gl::Handle& h = trio.h;
  const Cell written = trio.cell(2);
  const Cell read = trio.cell(1);
  const Cell lost = trio.cell(3);
  trio.three.run(
      [](ProcessState& state, Cell exclusive, Cell shared) {
        MemberState& own = member_state(state);
        own.h.publish("survivor", exclusive);
        own.held = own.h.lock(exclusive);
        static const gl::Lock forever = own.h.lock_shared(shared);
      },
      written, read);
  CHECK_FALSE(h.try_lock_shared(written));

  auto waiter = trio.two.start(
      [](ProcessState& state, Cell cell) {
        return error_of([&] { (void)member_state(state).h.lock_shared(cell); });
      },
      written);
  trio.three.kill();
  const Error told = thrown([&] { (void)h.lock(written); });
  CHECK(told.code() == errc::peer_lost);
  CHECK(mentions(told, "member 3 (\"3\") of space \"heap\" died"));
  CHECK(waiter.get() == errc::peer_lost);
  CHECK(eventually([&] { return error_of([&] { (void)h.try_lock(read); }) == errc::peer_lost; }));

  for (const Cell cell : {written, read}) {
    CHECK(h.recover(cell).recovered());
    CHECK_FALSE(h.recover(cell).recovered());
    CHECK(h.try_lock(cell));
  }

  CHECK(error_of([&] { h.read(lost); }) == errc::peer_lost);
  CHECK(error_of([&] {
          h.write(lost, 1);
          h.mfence();
        }) == errc::peer_lost);
  CHECK(error_of([&] { trio.cell(3); }) == errc::peer_lost);
  CHECK(error_of([&] { (void)h.lock_shared(lost); }) == errc::peer_lost);
  CHECK(error_of([&] { trio.space.handle().fetch_add(lost, 1); }) == errc::peer_lost);

  h.write(h.find<std::uint64_t>("survivor"), 5);
  h.publish("later", written);
  CHECK(trio.two.run([](ProcessState& state) {
    gl::Handle& own = member_state(state).h;
    return own.read(own.find<std::uint64_t>("later"));
  }) == 5);

  trio.two.run([](ProcessState& state) { state.kept.reset(); });
  CHECK(eventually([&] { return error_of([&] { h.read(written); }) == errc::peer_lost; }));
  CHECK(h.allocate<int>(1).member() == 1);
}

}  // namespace farpoint::test
