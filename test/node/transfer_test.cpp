#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "node/fixture.hpp"

namespace {
thread_local std::size_t allocations = 0;
}

#ifndef FARPOINT_TEST_SANITIZED
// NOLINTBEGIN(*-no-malloc, *-owning-memory)
void* operator new(std::size_t size) {
  ++allocations;
  if (void* const memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc, *-owning-memory)
#endif

namespace farpoint::test {
namespace {

VARIANT_TEST("a flushed put changes only its own bytes, and a get brings them back",
             "[node][verbs]", .feature = "rma") {
  Pair pair(variant, 6 * MiB);
  Bytes model(pair.data.size());
  CHECK(pair.holds(model));

  for (const std::size_t size : std::initializer_list<std::size_t>{
           5 * MiB + 3, 256 * KiB, 64 * KiB + 1, 4096, 257, 256, 255, 8, 7, 4, 1}) {
    CAPTURE(size);
    const Bytes block = pattern(size, size);
    const std::size_t offset = size % 2 == 0 ? model.size() - size : 13;
    pair.ep.put(block, pair.data.at(offset));
    REQUIRE(outcome(pair.ep.flush()) == ok);
    copy_to(model, offset, block);
    CHECK(pair.holds(model));

    Bytes back(size + 2);
    REQUIRE(outcome(pair.ep.get(std::span(back).subspan(1, size), pair.data.at(offset))) == ok);
    CHECK(same(std::span(back).subspan(1, size), block));
    CHECK(back.front() == std::byte{0});
    CHECK(back.back() == std::byte{0});
  }

  pair.fill(7);
  REQUIRE(outcome(pair.ep.get(model, pair.data.at(0))) == ok);
  CHECK(has_pattern(model, 7));
}

VARIANT_TEST("a put's source may be reused once the put has ended, or at once if it is small",
             "[node]", .feature = "rma") {
  Pair pair(variant, MiB);
  Bytes source = pattern(MiB, 1);
  Bytes model = source;
  Request<> large = pair.ep.put(source, pair.data.at(0));

  // The fence keeps these queued while their source changes.
  pair.ep.fence();
  Bytes small(256);
  for (std::size_t i = 0; i < 100; ++i) {
    fill_pattern(small, i + 2);
    pair.ep.put(small, pair.data.at(i * 512));
    copy_to(model, i * 512, small);
  }
  fill_pattern(small, 0);

  REQUIRE(outcome(large) == ok);
  fill_pattern(source, 0);
  REQUIRE(outcome(pair.ep.flush()) == ok);
  CHECK(pair.holds(model));
}

VARIANT_TEST("one flush covers every segment, and a node's flush every endpoint", "[node]",
             .feature = "rma") {
  Pair pair(variant, MiB);
  const RemoteSegment heap = pair.add("heap", MiB, {.backing = Backing::heap});
  const RemoteSegment allocated = pair.add("allocated", MiB, {.backing = Backing::allocated});

  const Bytes first = pattern(MiB, 1);
  pair.ep.put(first, heap.at(0));
  pair.ep.put(first, allocated.at(0));
  REQUIRE(outcome(pair.ep.flush()) == ok);
  CHECK(pair.holds(first, "heap"));
  CHECK(pair.holds(first, "allocated"));

  const Bytes second = pattern(MiB, 2);
  const Endpoint other = pair.connect();
  pair.ep.put(second, heap.at(0));
  other.put(second, allocated.at(0));
  REQUIRE(outcome(pair.node.flush()) == ok);
  CHECK(pair.holds(second, "heap"));
  CHECK(pair.holds(second, "allocated"));
}

VARIANT_TEST("a fence orders a small access behind a large one", "[node][verbs]",
             .feature = "rma") {
  Pair pair(variant, MiB);
  const RemoteAddress last_word = pair.data.at(MiB - 8);
  for (std::uint64_t round = 1; round <= 8; ++round) {
    const Bytes block = pattern(MiB, round);
    Bytes before(MiB);
    std::uint64_t after = 0;
    pair.ep.put(block, pair.data.at(0));
    pair.ep.fence();
    pair.ep.get(before, pair.data.at(0));
    pair.ep.fence();
    pair.ep.put(bytes_of(round), last_word);
    pair.ep.fence();
    Request<std::uint64_t> added = pair.ep.fetch_add(last_word, std::uint64_t{100});
    pair.ep.fence();
    pair.ep.get(writable_bytes_of(after), last_word);
    REQUIRE(outcome(pair.ep.flush()) == ok);
    CHECK(same(before, block));
    CHECK(result(added) == round);
    CHECK(after == round + 100);
  }
}

VARIANT_TEST("a bad access gives its own error and changes no byte", "[node]", .feature = "rma") {
  Pair pair(variant, 4096);
  const RemoteSegment fixed = pair.add("fixed", 4096, {.access = Access::read_only});
  pair.fill(1);
  pair.fill(2, "fixed");
  const Endpoint& ep = pair.ep;
  Bytes local = pattern(16, 3);

  for (const std::uint64_t offset :
       {std::uint64_t{4081}, std::uint64_t{4096}, std::uint64_t{1} << 32U, std::uint64_t{1} << 63U,
        UINT64_MAX - 15, UINT64_MAX - 7, UINT64_MAX}) {
    CAPTURE(offset);
    CHECK(outcome(ep.put(local, pair.data.at(offset))) == errc::out_of_bounds);
    CHECK(outcome(ep.get(local, pair.data.at(offset))) == errc::out_of_bounds);
  }
  CHECK(outcome(ep.fetch_add(pair.data.at(4096), std::uint32_t{1})) == errc::out_of_bounds);
  CHECK(outcome(ep.swap(pair.data.at(UINT64_MAX - 7), std::uint64_t{1})) == errc::out_of_bounds);
  CHECK(outcome(ep.fetch_add(pair.data.at(4), std::uint64_t{1})) == errc::misaligned);
  CHECK(outcome(ep.swap(pair.data.at(2), std::uint32_t{1})) == errc::misaligned);
  CHECK(outcome(ep.put(local, fixed.at(0))) == errc::read_only);
  CHECK(outcome(ep.fetch_add(fixed.at(0), std::uint64_t{1})) == errc::read_only);
  CHECK(outcome(ep.put(local, RemoteAddress{})) == errc::invalid_argument);
  CHECK(mentions(failure(ep.put(local, fixed.at(0))), "fixed"));

  CHECK(outcome(ep.flush()) == ok);
  CHECK(has_pattern(local, 3));
  CHECK(pair.holds(pattern(4096, 1)));
  CHECK(pair.holds(pattern(4096, 2), "fixed"));

  CHECK(fixed.access() == Access::read_only);
  REQUIRE(outcome(ep.get(local, fixed.at(0))) == ok);
  CHECK(has_pattern(local, 2));
}

VARIANT_TEST("a failure that nobody saw stops what is ordered behind it, and is reported once",
             "[node]", .feature = "rma") {
  Pair pair(variant, 4096);
  const std::uint64_t word = 1;
  pair.ep.put(bytes_of(word), pair.data.at(4096));
  CHECK(outcome(pair.ep.notify("after the failure")) == errc::out_of_bounds);
  pair.ep.fence();
  CHECK(outcome(pair.ep.put(bytes_of(word), pair.data.at(0))) == errc::out_of_bounds);

  CHECK(outcome(pair.node.flush()) == errc::out_of_bounds);
  CHECK(outcome(pair.ep.flush()) == errc::out_of_bounds);
  CHECK(outcome(pair.ep.flush()) == ok);
  CHECK(outcome(pair.node.flush()) == ok);
  CHECK(pair.holds(Bytes(4096)));

  CHECK(outcome(pair.ep.notify("after the flush")) == ok);
  CHECK(pair.next_notification() == "after the flush");
}

VARIANT_TEST("an empty segment opens, and accepts only empty transfers", "[node]",
             .feature = "rma") {
  Pair pair(variant, 4096);
  const RemoteSegment empty = pair.add("empty", 0);
  CHECK(empty.size() == 0);
  Bytes none;
  CHECK(outcome(pair.ep.put(none, empty.at(0))) == ok);
  CHECK(outcome(pair.ep.get(none, empty.at(0))) == ok);
  CHECK(outcome(pair.ep.put(none, pair.data.at(4096), {.notify = "nothing"})) == ok);
  CHECK(pair.next_notification() == "nothing");
  CHECK(outcome(pair.ep.put(Bytes(1), empty.at(0))) == errc::out_of_bounds);
  CHECK(pair.withdraw("empty") == ok);
}

template <Word T>
bool is_whole(T word) {
  return word == 0 || word == ~T{0};
}

/// The owner reads word 0 and flips word 1 while the user does the opposite, until word 2 is set.
template <Word T>
void check_untorn(Pair& pair, std::size_t base) {
  auto torn_at_owner = pair.owner.start(
      [](ProcessState& state, std::size_t first) {
        T* const words = reinterpret_cast<T*>(&state.bytes()[first]);
        const Deadline deadline = deadline_after(scaled(hang_limit));
        std::size_t torn = 0;
        while (std::atomic_ref(words[2]).load() == 0) {
          for (int i = 0; i < 1001; ++i) {
            torn += is_whole(std::atomic_ref(words[0]).load()) ? 0 : 1;
            std::atomic_ref(words[1]).fetch_xor(~T{0});
          }
          ensure(Clock::now() < deadline, "the user finishes");
          std::this_thread::yield();
        }
        return torn;
      },
      base);

  std::size_t torn = 0;
  std::size_t changes = 0;
  T written = 0;
  T seen = 0;
  const Deadline enough = deadline_after(100ms);
  const Deadline deadline = deadline_after(scaled(hang_limit));
  while ((changes < 2 || Clock::now() < enough) && Clock::now() < deadline) {
    const T previous = seen;
    written = ~written;
    pair.ep.put(bytes_of(written), pair.data.at(base));
    result(pair.ep.get(writable_bytes_of(seen), pair.data.at(base + sizeof(T))));
    torn += is_whole(seen) ? 0 : 1;
    changes += seen == previous ? 0 : 1;
  }
  pair.ep.put(bytes_of(T{1}), pair.data.at(base + 2 * sizeof(T)));
  REQUIRE(outcome(pair.ep.flush()) == ok);
  CHECK(changes >= 2);
  CHECK(torn == 0);
  CHECK(torn_at_owner.get() == 0);
}

VARIANT_TEST("aligned words are never torn", "[node]", .feature = "rma") {
  Pair pair(variant, 4096);
  check_untorn<std::uint64_t>(pair, 0);
  check_untorn<std::uint32_t>(pair, 68);
}

VARIANT_TEST("threads share one node and one endpoint", "[node][threads]", .feature = "rma") {
  constexpr std::size_t threads = 4;
  constexpr std::size_t part = 16 * KiB;
  Pair pair(variant, threads * part);
  in_parallel(threads, [&](std::size_t thread) {
    const Endpoint ep = thread % 2 == 0 ? pair.ep : pair.connect();
    const RemoteSegment data = result(ep.open("data"));
    Bytes back(part);
    for (std::size_t round = 0; round < 30; ++round) {
      const Bytes block = pattern(part, thread * 100 + round);
      ep.put(block, data.at(thread * part));
      result(ep.flush());
      result(ep.get(back, data.at(thread * part)));
      ensure(same(back, block), "a thread reads what it wrote");
    }
  });
  for (std::size_t thread = 0; thread < threads; ++thread) {
    CHECK(has_pattern(pair.read(thread * part, part), thread * 100 + 29));
  }
}

TEST_CASE("a mapped put and flush allocate nothing", "[node]") {
  if (sanitized) not_applicable("a sanitizer owns the allocator");
  Pair pair(shm_mapped(), 4096);
  const RemoteAddress at = pair.data.at(8);
  const auto put_and_flush = [&](std::uint64_t value) {
    pair.ep.put(bytes_of(value), at);
    pair.ep.flush().wait();
  };
  put_and_flush(0);

  const std::size_t before = allocations;
  for (std::uint64_t i = 1; i <= 1000; ++i) put_and_flush(i);
  const std::size_t after = allocations;
  CHECK(after == before);
  CHECK(pair.word(8) == 1000);
  CHECK(allocations > after);  // Shows that the counter sees allocations.
}

}  // namespace
}  // namespace farpoint::test
