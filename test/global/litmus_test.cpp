// The memory model.

#include <thread>

#include "global/trio.hpp"

namespace farpoint::test {
namespace {

/// a, b and c live at members 1, 2 and 3. So do the flags that start and stop the readers.
struct Abc {
  Cell a, b, c;
  Cell ready, stop_two, stop_three;
};

struct Observations {
  std::uint64_t violations = 0;
  std::uint64_t last = 0;
};

enum class Fences { with, without };

/// Members 2 and 3 watch while member 1 writes. Each counts its violations in `ready + 1`.
Observations run_fence_test(Trio& trio, Fences fences, std::uint64_t rounds) {
  gl::Handle& h = trio.h;
  const Abc at{trio.cell(1), trio.cell(2), trio.cell(3), trio.cell(1), trio.cell(2), trio.cell(3)};
  const auto watch = [](ProcessState& state, const Abc& cells, Duration pause) {
    gl::Handle& mine = member_state(state).h;
    const bool second = member_state(state).space.self() == 2;
    mine.fetch_add(cells.ready, 1);
    Observations seen;
    for (bool last = false; !last;) {
      last = mine.read(second ? cells.stop_two : cells.stop_three) != 0;
      const std::uint64_t c = second ? mine.read(cells.c) : 0;
      const std::uint64_t a = mine.read(cells.a);
      const std::uint64_t b = mine.read(cells.b);
      if (!(b >= a && a >= c) && seen.violations++ == 0) mine.fetch_add(cells.ready + 1, 1);
      seen.last = a;
      std::this_thread::sleep_for(pause);
    }
    return seen;
  };
  // Readers that never rest would take the processors that carry the writer's messages.
  const Duration rest =
      trio.variant.path == Path::mapped ? 0ms : (trio.variant.emulated() ? 50ms : 1ms);
  auto second = trio.two.start(watch, at, rest);
  auto third = trio.three.start(watch, at, rest);
  std::uint64_t i = 0;
  bool read_back = true;
  const Error failure = thrown([&] {
    await_value(h, at.ready, 2);
    const auto fence = [&] {
      if (fences == Fences::with) h.mfence();
    };
    while (i < rounds && h.read(at.ready + 1) == 0) {
      h.write(at.b, ++i);
      read_back &= h.read(at.b) == i;
      fence();
      h.write(at.a, i);
      fence();
      h.write(at.c, i);
      fence();
      read_back &= h.read(at.a) == i && h.read(at.b) == i && h.read(at.c) == i;
    }
  });
  h.write(at.stop_two, 1);
  h.write(at.stop_three, 1);
  h.mfence();
  const Observations by_two = second.get();
  const Observations by_three = third.get();
  if (failure.code()) throw Error(failure);
  CHECK(read_back);
  CHECK(by_two.last == i);
  CHECK(by_three.last == i);
  return {by_two.violations + by_three.violations, i};
}

void check_store_buffering(Trio& trio) {
  INFO("store buffering: each writes its own flag, fences, and reads the other's");
  struct Side {
    Cell own, other, own_turn, other_turn;
  };
  const auto play = [](ProcessState& state, const Side& side, std::uint64_t rounds) {
    gl::Handle& h = member_state(state).h;
    std::vector<char> missed;
    for (std::uint64_t i = 1; i <= rounds; ++i) {
      h.swap(side.other_turn, i);
      await_value(h, side.own_turn, i);
      h.write(side.own, i);
      h.mfence();
      missed.push_back(h.read(side.other) < i ? 1 : 0);
    }
    return missed;
  };
  const std::uint64_t rounds = std::min<std::uint64_t>(trio.rounds(2500), 1000);
  // First each flag lives at its reader, where the write is slowest to arrive; then at its writer.
  for (const gl::Member home : {2, 1}) {
    const Side left{trio.cell(home), trio.cell(3 - home), trio.cell(1), trio.cell(2)};
    auto right =
        trio.two.start(play, Side{left.other, left.own, left.other_turn, left.own_turn}, rounds);
    const std::vector<char> ours = trio.one.run(play, left, rounds);
    const std::vector<char> theirs = right.get();
    std::size_t both_missed = 0;
    for (std::size_t i = 0; i < rounds; ++i) both_missed += ours.at(i) & theirs.at(i);
    CHECK(both_missed == 0);
  }
}

void check_message_passing(Trio& trio) {
  INFO("message passing: data, sfence, flag");
  constexpr std::size_t length = 512;
  const std::uint64_t rounds = std::min<std::uint64_t>(trio.rounds(1500), 500);
  for (const gl::Member flag_home : {1, 3}) {
    const Cell data = trio.h.allocate<std::uint64_t>(length, {.home = 2});
    const Cell flag = trio.cell(flag_home);
    const Cell taken = trio.cell(1);
    auto stale = trio.three.start(
        [](ProcessState& state, Cell from, Cell raised, Cell done, std::uint64_t count) {
          gl::Handle& h = member_state(state).h;
          std::vector<std::uint64_t> got(length);
          std::size_t wrong = 0;
          for (std::uint64_t i = 1; i <= count; ++i) {
            await_value(h, raised, i);
            h.read(from, got);
            wrong += got != std::vector(length, i);
            h.write(done, i);
          }
          h.mfence();
          return wrong;
        },
        data, flag, taken, rounds);
    for (std::uint64_t i = 1; i <= rounds; ++i) {
      trio.h.write(data, std::vector(length, i));
      trio.h.sfence();
      trio.h.write(flag, i);
      await_value(trio.h, taken, i);
    }
    CHECK(stale.get() == 0);
  }
}

/// Two writers count x and y up, each after it has read the other's count. A reader at each of the
/// three members reads both in its own order, with its cache as warm as the writers let it get.
void check_causality(Trio& trio) {
  INFO("read-read coherence, write-to-read causality, and independent reads of independent writes");
  struct Cells {
    Cell x, y, x_seen;  // The last is what the writer of y has read of x.
  };
  struct Seen {
    std::uint64_t x, y;
    bool x_first;
  };
  const auto play = [](ProcessState& state, const Cells& at, std::uint64_t rounds) {
    const gl::Space& space = member_state(state).space;
    const std::jthread writer([&] {
      gl::Handle h = space.handle();
      for (std::uint64_t i = 1; i <= rounds && space.self() != 1; ++i) {
        if (space.self() == 3) h.write(at.x_seen, h.read(at.x));
        h.write(space.self() == 2 ? at.x : at.y, i);
        h.mfence();
        std::this_thread::sleep_for(200us);
      }
    });
    gl::Handle& h = member_state(state).h;
    std::vector<Seen> seen{{0, 0, space.self() != 2}};
    for (const Deadline end = deadline_after(scaled(hang_limit));
         seen.back().x < rounds || seen.back().y < rounds; std::this_thread::yield()) {
      ensure(Clock::now() < end, "the writes are seen");
      const std::uint64_t cause = h.read(at.x_seen);
      Seen now = seen.back();
      if (now.x_first) now.x = h.read(at.x);
      now.y = h.read(at.y);
      if (!now.x_first) now.x = h.read(at.x);
      ensure(now.x >= seen.back().x && now.y >= seen.back().y, "a later read is never older");
      ensure(now.x >= cause, "who sees a write sees what its writer had seen");
      if (now.x != seen.back().x || now.y != seen.back().y) seen.push_back(now);
    }
    return seen;
  };
  const auto block = [&](gl::Member home) {
    return trio.h.allocate<std::uint64_t>(64, {.home = home, .alignment = 512});
  };
  const Cells at{block(3), block(1), block(2)};
  const std::uint64_t rounds = std::min<std::uint64_t>(trio.rounds(5000), 200);
  auto second = trio.two.start(play, at, rounds);
  auto third = trio.three.start(play, at, rounds);
  std::vector<Seen> x_first = trio.one.run(play, at, rounds);
  std::ranges::copy(third.get(), std::back_inserter(x_first));
  std::size_t disagreements = 0;
  for (const Seen& b : second.get())
    disagreements +=
        std::ranges::count_if(x_first, [&](const Seen& a) { return a.x > b.x && b.y > a.y; });
  CHECK(disagreements == 0);
}

void check_long_write(Trio& trio) {
  INFO("a long write goes by a put only where its home can stop that");
  // The statistics count puts, and not the space's messages.
  const auto bytes_put = [&] {
    std::uint64_t sum = 0;
    for (const Traffic& each : trio.node.stats().traffic) sum += each.bytes_sent;
    return sum;
  };
  const Bytes sent = pattern(160 * KiB, 1);
  const auto block = trio.h.allocate<std::byte>(sent.size(), {.home = 2});
  const std::uint64_t before = bytes_put();
  trio.h.write(block, sent);
  trio.h.mfence();
  const Variant& variant = trio.variant;
  const bool stoppable =
      variant.family != "shm" && (variant.path == Path::carried || variant.family == "rc");
  if (variant.path != Path::mapped) CHECK((bytes_put() - before >= sent.size()) == stoppable);
  Bytes back(sent.size());
  trio.h.read(block, back);
  CHECK(same(back, sent));
  trio.h.free(block);
}

VARIANT_TEST(
    "the memory model, locks and the allocator hold for three members, and a death is reported",
    "[global]", .feature = "global", .except = "self",
    .paths = "first,shm carried,shm direct,tcp direct") {
  // On ud only UCX's timeout fails an access to a dead member.
  std::optional<ScopedEnv> impatient;
  if (variant.family == "ud") impatient.emplace("UCX_UD_TIMEOUT", "5s");
  Trio trio(variant);
  check_own_writes(trio);
  check_long_write(trio);
  check_fences(trio);
  check_litmus(trio);
  check_counter(trio);
  check_allocator(trio);
  check_death(trio);
}

VARIANT_TEST("the fence test fails without its fences when one link is slow", "[global]",
             .feature = "global", .rows = "tcp", .paths = "carried") {
  Trio trio(variant);
  // Member 1's writes to member 2 queue behind these puts.
  const Bytes ballast(4 * MiB);
  trio.two.create("ballast", ballast.size());
  const Endpoint ep = result(trio.node.connect("2"));
  const RemoteSegment sink = result(ep.open("ballast"));
  const std::jthread slowing([&](const std::stop_token& stop) {
    Request<> ahead = ep.put(ballast, sink.at(0));
    while (!stop.stop_requested()) {
      if (outcome(std::exchange(ahead, ep.put(ballast, sink.at(0)))) != ok) break;
    }
    ROLE_CHECK(outcome(ahead) == ok);
  });

  CHECK(run_fence_test(trio, Fences::without, 2000).violations > 0);
  CHECK(run_fence_test(trio, Fences::with, 10).violations == 0);
}

TEST_CASE("a write returns, and its handle reads it back, while the home member is stopped",
          "[global]") {
  Trio trio(tcp_carried());
  const Cell cells = trio.h.allocate<std::uint64_t>(1000, {.home = 2});
  trio.two.stop();
  std::vector<std::uint64_t> source(1000, 7);
  trio.h.write(cells, source);
  std::ranges::fill(source, 9);
  trio.h.write(cells + 1, 8);
  CHECK(trio.h.read(cells + 1) == 8);
  CHECK(trio.h.read(cells + 999) == 7);
  trio.two.resume();
  trio.h.mfence();

  std::vector<std::uint64_t> expected(1000, 7);
  expected[1] = 8;
  trio.space.handle().read(cells, source);
  CHECK(source == expected);
}

}  // namespace

void check_own_writes(Trio& trio) {
  INFO("a handle reads its own writes, which overlap and have no fence");
  for (const gl::Member home : {1, 2}) {
    Bytes model(2048);
    const auto block = trio.h.allocate<std::byte>(model.size(), {.home = home});
    const Bytes choices = pattern(3 * 60, home);
    for (std::size_t step = 0; step < 60; ++step) {
      const auto choice = [&](int which) {
        return static_cast<std::size_t>(choices[3 * step + which]);
      };
      const std::size_t offset = choice(0);
      const std::size_t size = 1 + choice(1) * (step % 2 == 0 ? 1 : 6);
      if (choice(2) % 3 != 0) {
        const Bytes fresh = pattern(size, step);
        trio.h.write(block + offset, fresh);
        copy_to(model, offset, fresh);
      } else {
        Bytes got(size);
        trio.h.read(block + offset, got);
        CHECK(same(got, std::span(model).subspan(offset, size)));
      }
    }

    const Cell word = block.as<std::uint64_t>();
    trio.h.write(word, 12);
    CHECK(trio.h.fetch_add(word, 3) == 12);
    CHECK(trio.h.fetch_and(word, 6) == 15);
    CHECK(trio.h.fetch_or(word, 12) == 6);
    CHECK(trio.h.fetch_xor(word, 3) == 14);
    CHECK(trio.h.compare_swap(word, 12, 1) == 13);
    CHECK(trio.h.compare_swap(word, 13, 0) == 13);
    CHECK(trio.h.fetch_add(word.as<std::int32_t>(4), -2) == 0);
    CHECK(trio.h.read(word.as<std::int32_t>()) == 0);
    CHECK(trio.h.read(word.as<std::int32_t>(4)) == -2);
    trio.h.swap(word.as<Cell>(), word + 1);
    CHECK(trio.h.read(word.as<Cell>()) == word + 1);
    trio.h.free(block);
  }
}

void check_fences(Trio& trio) {
  INFO("the fence test");
  const std::uint64_t usual =
      trio.variant.path == Path::mapped ? 100'000 : (trio.variant.emulated() ? 64 : 1024);
  const std::uint64_t rounds = env_number("FARPOINT_TEST_FENCE_ROUNDS", usual);
  const Duration limit = 90s + rounds * (trio.variant.emulated() ? 50ms : 5ms);
  allow(limit);
  trio.two.allow(limit);
  trio.three.allow(limit);
  const Observations seen = run_fence_test(trio, Fences::with, rounds);
  CHECK(seen.violations == 0);
  CHECK(seen.last == rounds);
}

void check_litmus(Trio& trio) {
  check_store_buffering(trio);
  check_message_passing(trio);
  check_causality(trio);
}

}  // namespace farpoint::test
