#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/system.hpp"
#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("a batch merges the blocks that adjoin on both sides", "[node]") {
  Pair pair(shm_mapped(), 4096);
  const RemoteSegment other = pair.add("other", 4096);
  Bytes local(4096);
  const auto block = [&](std::size_t offset) { return std::span(local).subspan(offset, 100); };

  Batch batch;
  CHECK(batch.size() == 0);
  batch.add(block(0), pair.data.at(0));
  batch.add(block(100), pair.data.at(100));
  batch.add(std::span<std::byte>(), pair.data.at(3000));
  CHECK(batch.size() == 1);
  batch.add(block(200), pair.data.at(300));
  batch.add(block(400), pair.data.at(400));
  batch.add(block(500), other.at(500));
  CHECK(batch.size() == 4);
  CHECK(batch.bytes() == 500);

  batch.clear();
  CHECK(batch.bytes() == 0);
  const std::array<std::uint64_t, 4> from{0, 64, 128, 192};
  const std::array<std::uint64_t, 4> to{1024, 1088, 0, 64};
  batch.add(pair.node.register_memory(local), pair.data, 64, from, to);
  CHECK(batch.size() == 2);
  CHECK(batch.bytes() == 256);
}

VARIANT_TEST("a batch can be changed, posted again or destroyed once posted", "[node]",
             .feature = "batches") {
  constexpr std::size_t page = 4096;
  Pair pair(variant, MiB);
  const RemoteSegment other = pair.add("other", MiB, {.backing = Backing::heap});
  Bytes pool = pattern(MiB, 1);
  Bytes back(MiB);
  const Memory memory = pair.node.register_memory(pool);
  std::vector<std::uint64_t> forward;
  Bytes reversed(MiB);
  for (std::uint64_t offset = 0; offset < MiB; offset += page) {
    forward.push_back(offset);
    copy_to(reversed, MiB - page - offset, std::span(pool).subspan(offset, page));
  }
  const std::vector<std::uint64_t> backward(forward.rbegin(), forward.rend());

  {
    Batch batch;
    CHECK(outcome(pair.ep.put(batch)) == ok);
    batch.add(memory, pair.data, page, forward, backward);
    pair.ep.put(batch);
    pair.ep.fence();
    batch.add(memory, other, page, forward, forward);
    pair.ep.put(batch);
    pair.ep.fence();
    batch.clear();
    batch.add(pair.node.register_memory(back), pair.data, page, forward, backward);
    pair.ep.get(batch);
  }
  REQUIRE(outcome(pair.ep.flush()) == ok);
  CHECK(pair.holds(reversed));
  CHECK(pair.holds(pool, "other"));
  CHECK(same(back, pool));
}

VARIANT_TEST("a batch moves 100,000 blocks", "[node]", .feature = "batches") {
  constexpr std::size_t blocks = 100'000;
  constexpr std::size_t size = 12;
  constexpr std::size_t stride = 16;
  Pair pair(variant, blocks * stride);
  Bytes local = pattern(blocks * size, 1);
  Bytes model(blocks * stride);
  Batch batch;
  for (std::size_t i = 0; i < blocks; ++i) {
    const auto block = std::span(local).subspan(i * size, size);
    batch.add(block, pair.data.at(i * stride));
    copy_to(model, i * stride, block);
  }
  CHECK(batch.size() == blocks);

  pair.ep.put(batch);
  pair.ep.flush().wait();
  CHECK(pair.holds(model));
  fill_pattern(local, 2);
  pair.ep.get(batch).wait();
  CHECK(has_pattern(local, 1));
}

VARIANT_TEST("a bad block in the middle of a batch fails it before any byte moves", "[node]",
             .feature = "batches") {
  Pair pair(variant, 4096);
  const RemoteSegment fixed = pair.add("fixed", 4096, {.access = Access::read_only});
  Bytes local = pattern(4096, 1);
  const Memory memory = pair.node.register_memory(local);
  const std::span<std::byte> block = std::span(local).subspan(1024, 64);
  const auto around = [&](const auto&... bad) {
    Batch batch;
    batch.add(std::span(local).first(64), pair.data.at(0));
    batch.add(bad...);
    batch.add(std::span(local).last(64), pair.data.at(2048));
    return batch;
  };
  using Offsets = std::vector<std::uint64_t>;
  const std::size_t size = 64;

  for (const Batch& batch :
       {around(block, pair.data.at(4033)), around(block, pair.data.at(UINT64_MAX - 31)),
        around(memory, pair.data, size, Offsets{128, 4033}, Offsets{128, 256}),
        around(memory, pair.data, size, Offsets{UINT64_MAX - 31}, Offsets{128}),
        around(memory, pair.data, size, Offsets{128, 256}, Offsets{128, 4033})}) {
    CHECK(outcome(pair.ep.put(batch, {.notify = "bad"})) == errc::out_of_bounds);
    CHECK(outcome(pair.ep.get(batch)) == errc::out_of_bounds);
  }
  CHECK(outcome(pair.ep.put(around(block, fixed.at(0)))) == errc::read_only);
  CHECK(outcome(pair.ep.get(around(std::span<const std::byte>(block), pair.data.at(128)))) ==
        errc::invalid_argument);
  CHECK(thrown([&] {
          result(pair.ep.put(around(memory, pair.data, size, Offsets{0, 64}, Offsets{128})));
        }).code() == errc::invalid_argument);

  CHECK(outcome(pair.ep.notify("good")) == ok);
  CHECK(pair.next_notification() == "good");
  CHECK(pair.holds(Bytes(4096)));
  CHECK(has_pattern(local, 1));
}

TEST_CASE("an endpoint refuses another peer's segment", "[node]") {
  Pair pair(shm_mapped(), 4096);
  const Segment own = pair.node.allocate("data", 4096);
  const RemoteSegment elsewhere = result(result(pair.node.connect("user")).open("data"));
  const Bytes block = pattern(64, 1);
  Batch batch;
  batch.add(block, pair.data.at(0));
  batch.add(block, elsewhere.at(0));
  CHECK(outcome(pair.ep.put(batch)) == errc::invalid_argument);
  CHECK(outcome(pair.ep.put(block, elsewhere.at(0))) == errc::invalid_argument);
  CHECK(pair.holds(Bytes(4096)));
  CHECK(same(own.bytes(), Bytes(4096)));
}

struct Block {
  std::size_t local;
  std::size_t segment;
  std::size_t remote;
  std::size_t size;
};

/// Blocks that do not overlap on either side: empty, tiny, large, adjoining and shuffled ones.
std::vector<Block> random_blocks(std::mt19937_64& random, std::size_t limit) {
  constexpr std::array<std::size_t, 5> scales{2, 17, 300, 5000, 100'000};
  const std::size_t scale = scales.at(random() % scales.size());
  const auto gap = [&] { return random() % 2 == 0 ? 0 : random() % 1000; };
  std::vector<Block> blocks;
  std::size_t local = 0;
  std::size_t segment = 0;
  std::array<std::size_t, 2> remote{random() % (limit / 2), random() % (limit / 2)};
  for (std::size_t left = random() % 200; left > 0; --left) {
    if (random() % 4 == 0) segment = 1 - segment;
    const Block block{local + gap(), segment, remote.at(segment) + gap(), random() % scale};
    local = block.local + block.size;
    remote.at(segment) = block.remote + block.size;
    if (local > limit || remote.at(segment) > limit) break;
    blocks.push_back(block);
  }
  if (random() % 2 == 0) std::ranges::shuffle(blocks, random);
  return blocks;
}

VARIANT_TEST("random batches agree with a local model", "[node][verbs]", .feature = "batches",
             .paths = "all") {
  constexpr std::size_t size = 256 * KiB;
  const std::uint64_t seed = env_number("FARPOINT_TEST_SEED", 1);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  Pair pair(variant, size);
  const std::array segments{pair.data, pair.add("other", size, {.backing = Backing::heap})};
  std::array models{Bytes(size), Bytes(size)};

  for (int round = 0; round < 60; ++round) {
    CAPTURE(round);
    const bool is_put = random() % 2 == 0;
    Bytes local = pattern(size, random());
    Bytes expected = local;
    Batch batch;
    for (const Block& block : random_blocks(random, size)) {
      const auto here = std::span(local).subspan(block.local, block.size);
      Bytes& model = models.at(block.segment);
      batch.add(here, segments.at(block.segment).at(block.remote));
      if (is_put) {
        copy_to(model, block.remote, here);
      } else {
        copy_to(expected, block.local, std::span(model).subspan(block.remote, block.size));
      }
    }
    REQUIRE(outcome(is_put ? pair.ep.put(batch) : pair.ep.get(batch)) == ok);
    REQUIRE(same(local, expected));
    REQUIRE(outcome(pair.ep.flush()) == ok);
    REQUIRE(pair.holds(models[0]));
    REQUIRE(pair.holds(models[1], "other"));
  }
}

VARIANT_TEST("a block of over 4 GiB is written and read back whole", "[node][large]",
             .feature = "batches", .rows = "shm,tcp", .paths = "first,shm direct") {
  constexpr std::size_t window = 16 * MiB;
  constexpr std::size_t size = 4096 * MiB + window;
  allow(5min);
  Pair pair(variant, size);

  // To save memory, all of the local buffer but its two ends is one window, mapped many times.
  const Pages pages(size);
  const std::span<std::byte> local = pages.bytes();
  const Fd file = checked_fd(memfd_create("window", MFD_CLOEXEC), "memfd_create");
  REQUIRE(ftruncate(file.get(), window) == 0);
  for (std::size_t offset = window; offset < size - window; offset += window) {
    REQUIRE(mmap(&local[offset], window, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED | MAP_POPULATE, file.get(), 0) == &local[offset]);
  }
  const std::array parts{local.first(window), local.subspan(window, window), local.last(window)};
  for (std::size_t i = 0; i < parts.size(); ++i) fill_pattern(parts.at(i), i + 1);

  pair.ep.put(local, pair.data.at(0));
  pair.ep.flush().wait();
  for (std::size_t offset = 0; offset < size; offset += window) {
    CAPTURE(offset);
    REQUIRE(same(pair.read(offset, 64), local.subspan(offset, 64)));
  }
  CHECK(same(pair.read(size - 64, 64), local.last(64)));

  for (const auto part : parts) fill_pattern(part, 0);
  Batch batch;
  batch.add(local, pair.data.at(0));
  CHECK(batch.bytes() == size);
  pair.ep.get(batch).wait();
  for (std::size_t i = 0; i < parts.size(); ++i) CHECK(has_pattern(parts.at(i), i + 1));
}

VARIANT_TEST("a batch may mix zero-copy blocks and copied blocks in any order", "[node]",
             .feature = "batches", .paths = "carried") {
  constexpr std::array sizes{1UL,      4 * KiB,   32 * KiB - 1, 32 * KiB, 33 * KiB,
                             64 * KiB, 127 * KiB, 128 * KiB,    270 * KiB};
  Pair pair(variant, 16 * MiB);
  const Bytes source = pattern(16 * MiB, 5);
  Bytes expected(source.size());
  Bytes back(source.size());
  Batch puts;
  Batch gets;
  std::minstd_rand random(1);
  for (std::size_t offset = 3; offset < 12 * MiB;) {
    const std::size_t size = sizes[random() % sizes.size()];
    for (auto repeats = 1 + random() % 3 * 4; repeats > 0; --repeats, offset += size + 1) {
      puts.add(std::span(source).subspan(offset, size), pair.data.at(offset));
      gets.add(std::span(back).subspan(offset, size), pair.data.at(offset));
      copy_to(expected, offset, std::span(source).subspan(offset, size));
    }
  }
  result(pair.ep.put(puts));
  CHECK(pair.holds(expected));
  // Posted with no wait between them, so that they share frames.
  Request<> first = pair.ep.get(gets);
  Request<std::uint64_t> second = pair.ep.fetch_add(pair.data.at(15 * MiB), std::uint64_t{1});
  result(pair.ep.put(puts));
  wait_all(first, second);
  CHECK(same(back, expected));
}

VARIANT_TEST("a long batch moves blocks of any length between any two alignments", "[node]",
             .feature = "rma", .rows = "shm", .paths = "mapped,carried") {
  Pair pair(variant, 10 * MiB);
  Bytes local = pattern(pair.data.size(), 1);
  Bytes model(local.size());
  Bytes fetched(local.size());
  Batch batch;
  // The lengths lie around the one from which a block is copied past the caches.
  for (std::size_t i = 0, here = 0, there = 0; here < 9 * MiB; ++i) {
    const std::size_t length = i % 50 == 0 ? 70'001 : 2000 + i % 131;
    const std::span<std::byte> block = std::span(local).subspan(here, length);
    batch.add(block, pair.data.at(there));
    copy_to(model, there, block);
    copy_to(fetched, here, block);
    here += length + 1 + i % 3;
    there += length + 1 + i % 7;
  }
  REQUIRE(outcome(pair.ep.put(batch)) == ok);
  CHECK(pair.holds(model));
  std::ranges::fill(local, std::byte{0});
  REQUIRE(outcome(pair.ep.get(batch)) == ok);
  CHECK(same(local, fetched));
}

}  // namespace
}  // namespace farpoint::test
