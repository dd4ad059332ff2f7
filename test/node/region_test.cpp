// Segments and Memory of many regions, and the pages that lie in them.

#include <malloc.h>

#include <numeric>
#include <random>

#include "farpoint/transfer/limits.hpp"
#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

/// Separate buffers, each with a pattern of its own.
struct Layers {
  Layers(std::size_t count, std::size_t size, std::uint64_t seed) {
    for (std::size_t i = 0; i < count; ++i) buffers.push_back(pattern(size, seed + i));
    spans.assign(buffers.begin(), buffers.end());
  }
  std::vector<Bytes> buffers;
  std::vector<std::span<std::byte>> spans;
};

/// Makes a zeroed segment "kv" of such regions at the owner, and opens it.
RemoteSegment add_regions(Pair& pair, const std::vector<std::size_t>& sizes,
                          const std::string& metadata = {}) {
  pair.owner.run(
      [](ProcessState& state, const std::vector<std::size_t>& each, Backing backing,
         const std::string& text) {
        std::vector<std::span<std::byte>> regions;
        if (backing == Backing::heap) {
          for (const std::size_t size : each)
            regions.emplace_back(state.buffers.emplace_back(size));
        }
        state.segments["kv"] = backing == Backing::heap
                                   ? state.node->expose("kv", regions, {.metadata = text})
                                   : state.node->allocate("kv", each, {.metadata = text});
      },
      sizes, pair.variant.backing, metadata);
  return result(pair.ep.open("kv"));
}

Bytes owners_regions(Pair& pair) {
  return pair.owner.run([](ProcessState& state) {
    Bytes all;
    for (const auto region : state.segments.at("kv").regions())
      all.insert(all.end(), region.begin(), region.end());
    return all;
  });
}

VARIANT_TEST("offsets run through a segment's regions, and no block crosses their ends",
             "[node][verbs]", .feature = "regions") {
  Pair pair(variant);
  const std::vector<std::size_t> sizes{1000, 0, 8192, 24};
  const std::string metadata("bf16\0\xff", 6);
  const RemoteSegment kv = pair.checked(add_regions(pair, sizes, metadata));
  CHECK(kv.metadata() == metadata);
  CHECK(kv.size() == 9216);
  CHECK(std::ranges::equal(kv.region_sizes(), sizes));

  Bytes local = pattern(9216, 1);
  const std::span<std::byte> all(local);
  Batch batch;
  batch.add(all.first(1000), kv.at(0));
  batch.add(all.subspan(1000, 8192), kv.at(1000));
  CHECK(batch.size() == 2);
  REQUIRE(outcome(pair.ep.put(batch)) == ok);
  REQUIRE(outcome(pair.ep.put(all.last(24), kv.at(9192))) == ok);

  const Bytes other(16);
  const Error crossing = failure(pair.ep.put(other, kv.at(9190)));
  CHECK(crossing.code() == errc::out_of_bounds);
  CHECK(mentions(crossing, "region 2 of segment"));
  CHECK(outcome(pair.ep.put(other, kv.at(9216))) == errc::out_of_bounds);
  batch.clear();
  batch.add(other, kv.at(0));
  batch.add(other, kv.at(990));
  CHECK(outcome(pair.ep.put(batch)) == errc::out_of_bounds);
  CHECK(same(owners_regions(pair), local));

  std::uint64_t word = 0;
  std::memcpy(&word, &local[1008], sizeof word);
  CHECK(result(pair.ep.fetch_add(kv.at(1008), std::uint64_t{1})) == word);
  REQUIRE(pair.withdraw("kv") == ok);
  CHECK(outcome(pair.ep.put(other, kv.at(1000))) == errc::withdrawn);
}

VARIANT_TEST("pages move as the same blocks would, listed one by one", "[node][verbs]",
             .feature = "regions") {
  constexpr std::size_t regions = 4;
  constexpr std::size_t region_size = 384 * KiB;
  Pair pair(variant);
  const RemoteSegment kv = add_regions(pair, std::vector(regions, region_size));
  Layers mine(regions, region_size, 1);
  Layers back(regions, region_size, 10);
  const Memory source = pair.node.register_memory(mine.spans);
  const Memory destination = pair.node.register_memory(back.spans);
  Bytes remote(regions * region_size);
  std::vector<Bytes> expected = back.buffers;

  std::mt19937 random(1);
  const auto pick = [&](std::uint64_t count) { return random() % count; };
  // The sizes lie on both sides of where a socket stops copying, and beyond a frame.
  for (const std::uint64_t size : {1, 8, 100, 512, 1024, 3000, 70'000}) {
    for (int round = 0; round < (variant.emulated() ? 1 : 3); ++round) {
      const std::size_t count = 1 + pick(2);
      const PageShape shape{.size = size,
                            .rows = 1 + pick(std::min<std::uint64_t>(200, 90'000 / size)),
                            .regions = count};
      std::array<PageList, 2> sides;
      std::array<std::vector<std::uint64_t>, 2> indices;
      for (const std::size_t i : {0, 1}) {
        const std::uint64_t pitch = size + pick(2) * size / 2;
        const std::uint64_t offset = pick(2) * 24;
        sides[i] = {.stride = shape.rows * pitch + offset,
                    .offset = offset,
                    .pitch = pitch,
                    .first_region = pick(regions - count + 1)};
        indices[i].resize(region_size / sides[i].stride);
        std::iota(indices[i].begin(), indices[i].end(), 0);
        if (round != 0) std::ranges::shuffle(indices[i], random);
      }
      const std::size_t pages = std::min({indices[0].size(), indices[1].size(), std::size_t{9}});
      for (const std::size_t i : {0, 1}) sides[i].indices = std::span(indices[i]).first(pages);
      CAPTURE(size, round, shape.rows, pages);

      const auto place = [](const PageList& side, std::size_t page, std::size_t row) {
        return side.indices[page] * side.stride + side.offset + row * side.pitch;
      };
      for (std::size_t n = 0; n < count * pages * shape.rows; ++n) {
        const std::size_t region = n % count;
        const std::size_t page = n / count % pages;
        const std::size_t row = n / count / pages;
        const std::size_t here = *sides[0].first_region + region;
        const auto bytes = mine.spans[here].subspan(place(sides[0], page, row), size);
        copy_to(remote,
                (*sides[1].first_region + region) * region_size + place(sides[1], page, row),
                bytes);
        copy_to(expected[here], place(sides[0], page, row), bytes);
      }
      Batch put;
      Batch get;
      put.add_pages(source, kv, shape, sides[0], sides[1]);
      get.add_pages(destination, kv, shape, sides[0], sides[1]);
      CHECK(put.bytes() == count * pages * shape.rows * size);
      REQUIRE(outcome(pair.ep.put(put)) == ok);
      REQUIRE(outcome(pair.ep.get(get)) == ok);
      REQUIRE((back.buffers == expected));
    }
  }
  CHECK(same(owners_regions(pair), remote));
}

TEST_CASE("pages and listed blocks share a batch, and dense pages merge", "[node]") {
  Pair pair(GENERATE(shm_mapped(), tcp_carried()));
  const RemoteSegment kv = add_regions(pair, {4096, 4096});
  Layers mine(2, 4096, 1);
  const Memory memory = pair.node.register_memory(mine.spans);
  const std::array<std::uint64_t, 2> middle{1, 2};
  const std::array<std::uint64_t, 3> rest{3072, 4096, 7168};
  Batch batch;
  batch.add(mine.spans[0].first(1024), kv.at(0));
  batch.add_pages(memory, kv, {.size = 256, .rows = 4}, {.indices = middle}, {.indices = middle});
  batch.add_pages(memory, kv, {.size = 256}, {}, {});
  batch.add(memory, kv, 1024, rest, rest);
  CHECK(batch.size() == 6);
  REQUIRE(outcome(pair.ep.put(batch)) == ok);
  const Bytes all = owners_regions(pair);
  CHECK(same(std::span(all).first(4096), mine.spans[0]));
  CHECK(same(std::span(all).last(4096), mine.spans[1]));
}

TEST_CASE("a bad description of pages is refused before a byte moves", "[node]") {
  Pair pair(shm_mapped());
  const RemoteSegment kv = add_regions(pair, {4096, 4096, 2048});
  Layers mine(3, 4096, 1);
  const Memory memory = pair.node.register_memory(mine.spans);
  const std::array<std::uint64_t, 2> low{0, 1};
  const std::array<std::uint64_t, 2> high{0, 2};
  const std::array<std::uint64_t, 2> huge{0, std::uint64_t{1} << 54U};
  const auto refusal = [&](const PageShape& shape, const PageList& here, const PageList& there,
                           const Memory& local) {
    Batch batch;
    batch.add(mine.spans[0], kv.at(0));
    batch.add_pages(local, kv, shape, here, there);
    return failure(pair.ep.put(batch));
  };
  const auto code = [&](const PageShape& shape, const PageList& there) {
    return refusal(shape, {.indices = low}, there, memory).code();
  };
  CHECK(mentions(refusal({.size = 1024}, {.indices = low}, {.indices = high}, memory),
                 "remote page 2 ends at byte 3072 of region 2"));
  CHECK(refusal({.size = 2048}, {.indices = high}, {.indices = low}, memory).code() ==
        errc::out_of_bounds);
  CHECK(code({.size = 1024}, {.indices = std::span(low).first(1)}) == errc::invalid_argument);
  CHECK(code({.size = 1024}, {.indices = huge}) == errc::out_of_bounds);
  CHECK(code({.size = 8}, {.indices = low, .stride = UINT64_MAX}) == errc::out_of_bounds);
  CHECK(code({.size = 8}, {.indices = low, .offset = UINT64_MAX - 3}) == errc::out_of_bounds);
  CHECK(code({.size = 8, .rows = 3}, {.indices = low, .stride = 8, .pitch = UINT64_MAX / 2 + 9}) ==
        errc::out_of_bounds);
  CHECK(code({.size = 8, .rows = UINT64_MAX / 4}, {.indices = low}) == errc::out_of_bounds);
  CHECK(code({.size = 8, .rows = 2}, {.indices = low, .pitch = 4}) == errc::invalid_argument);
  CHECK(code({.size = 8, .first_region = 2, .regions = 2}, {.indices = low}) ==
        errc::out_of_bounds);
  CHECK(code({.size = 8, .first_region = SIZE_MAX}, {.indices = low}) == errc::out_of_bounds);
  CHECK(refusal({.size = 8}, {.indices = low}, {.indices = low},
                pair.node.register_memory(mine.spans[0]))
            .code() == errc::invalid_argument);
  CHECK(same(owners_regions(pair), Bytes(10240)));
}

TEST_CASE("a batch of 1.3 million rows takes the memory of its indices", "[node]") {
  if (sanitized) not_applicable("a sanitizer has its own allocator");
  Pair pair(shm_mapped());
  const RemoteSegment kv = add_regions(pair, std::vector(160, 16 * MiB));
  const Segment mine = pair.node.allocate("mine", std::vector(160, 4 * MiB));
  std::vector<std::uint64_t> pages(512);
  std::iota(pages.rbegin(), pages.rend(), 0);
  const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const std::size_t before = allocated();
  Batch batch;
  batch.add_pages(mine, kv, {.size = 512, .rows = 16}, {.indices = pages},
                  {.indices = pages, .offset = 1024, .pitch = 2048});
  CHECK(batch.size() == 1'310'720);
  CHECK(allocated() < before + 256 * KiB);
}

VARIANT_TEST("a segment or a Memory can be the local side of a single put or get", "[node][verbs]",
             .feature = "regions") {
  Pair pair(variant, 4096);
  const Segment own = pair.node.allocate("own", std::array<std::size_t, 2>{4096, 4096});
  CHECK(thrown([&] { own.bytes(); }).code() == errc::invalid_argument);
  fill_pattern(own.regions()[1], 1);
  REQUIRE(outcome(pair.ep.put(own, 4096, 4096, pair.data.at(0))) == ok);
  CHECK(pair.holds(own.regions()[1]));
  REQUIRE(outcome(own.withdraw()) == ok);
  REQUIRE(outcome(pair.ep.get(own, 0, 4096, pair.data.at(0))) == ok);
  CHECK(has_pattern(own.regions()[0], 1));
  CHECK(outcome(pair.ep.get(own, 4095, 2, pair.data.at(0))) == errc::out_of_bounds);

  const Segment fixed = pair.node.allocate("fixed", 4096, {.access = Access::read_only});
  CHECK(outcome(pair.ep.get(fixed, 0, 8, pair.data.at(0))) == errc::invalid_argument);
  REQUIRE(outcome(pair.ep.put(fixed, 0, 4096, pair.data.at(0))) == ok);
  CHECK(pair.holds(Bytes(4096)));
}

TEST_CASE("a transfer keeps the memory of a local segment whose handles have gone",
          "[node][threads]") {
  Pair pair(GENERATE(shm_mapped(), tcp_carried()), 8 * MiB);
  std::weak_ptr<void> memory;
  const auto dropped_segment = [&] {
    const Pages pages(8 * MiB);
    fill_pattern(pages.bytes(), 1);
    memory = pages.keep_alive();
    return pair.node.expose("own", pages.bytes(), {.keep_alive = pages.keep_alive()});
  };
  Request<> put = pair.ep.put(dropped_segment(), 0, 8 * MiB, pair.data.at(0));
  REQUIRE(outcome(put) == ok);
  CHECK(pair.holds(pattern(8 * MiB, 1)));
  CHECK(eventually([&] { return memory.expired(); }));
}

TEST_CASE("a segment of the most regions and metadata has one record, and opens", "[node]") {
  const bool unlisted = GENERATE(false, true);
  const Job job(tcp_carried());
  const Node owner(job.options("owner"));
  Bytes memory = pattern(limits::regions + 1, 1);
  std::vector<std::span<std::byte>> regions;
  for (std::byte& each : memory) regions.emplace_back(&each, 1);
  const auto refusal = [&](std::size_t count, std::size_t metadata) {
    return thrown([&] {
             std::ignore = owner.expose("kv", std::span(regions).first(count),
                                        {.metadata = std::string(metadata, 'm')});
           })
        .code();
  };
  CHECK(refusal(limits::regions + 1, 0) == errc::too_large);
  CHECK(refusal(1, limits::metadata_size + 1) == errc::too_large);
  CHECK(refusal(0, 0) == errc::invalid_argument);

  const std::size_t records = job.records().size();
  const std::string metadata(limits::metadata_size / 2, 'm');
  const Segment kv = owner.expose("kv", std::span(regions).first(limits::regions),
                                  {.unlisted = unlisted, .metadata = metadata});
  REQUIRE(outcome(kv.publish()) == ok);
  CHECK(job.records().size() == records + (unlisted ? 0 : 1));
  const Endpoint ep = result(Node(job.options("user")).connect("owner"));
  const RemoteSegment remote = result(ep.open("kv"));
  CHECK((remote.metadata() == metadata));
  std::byte last{};
  REQUIRE(outcome(ep.get({&last, 1}, remote.at(limits::regions - 1))) == ok);
  CHECK(last == memory[limits::regions - 1]);
}

VARIANT_TEST("a dropped RemoteSegment is released at its owner, once no batch uses it", "[node]",
             .feature = "regions", .except = "self") {
  const Job job(variant);
  const Node owner(job.options("owner"));
  const Segment data = owner.allocate("data", 4096);
  NodeProcess user(job.options("user"));
  user.open("owner");
  user.run([](ProcessState& state) {
    const Bytes block = pattern(4096, 1);
    Batch batch;
    batch.add(block, std::exchange(state.remote, {}).at(0));
    // Some of these releases cross the answer to the next open.
    for (int i = 0; i < 50; ++i) {
      if (i == 1) result(state.ep.put(std::exchange(batch, {})));
      if (i % 5 == 2) state.ep.open("data").cancel();
      const RemoteSegment again = result(state.ep.open("data"));
      if (i % 2 == 1) result(state.ep.put(std::span(block).first(8), again.at(0)));
    }
    // These are answered after the last release has been sent.
    for (int i = 0; i < 3; ++i) result(state.ep.notify("dropped"));
  });
  CHECK(has_pattern(data.bytes(), 1));
  user.stop();
  CHECK(outcome(data.withdraw({.timeout = scaled(5s)})) == ok);
  user.resume();
}

}  // namespace
}  // namespace farpoint::test
