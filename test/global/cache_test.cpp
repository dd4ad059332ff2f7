// The cache, as a program sees it.

#include "global/cache.hpp"

#include "global/trio.hpp"

namespace farpoint::test {
namespace {

constexpr std::size_t block_words = 64;

Cell own_block(Trio& trio, gl::Member home, std::size_t blocks = 1) {
  return trio.h.allocate<std::uint64_t>(blocks * block_words, {.home = home, .alignment = 512});
}

void write_and_fence(NodeProcess& process, Cell cell, std::uint64_t value) {
  process.run(
      [](ProcessState& state, Cell at, std::uint64_t fresh) {
        member_state(state).h.write(at, fresh);
        member_state(state).h.mfence();
      },
      cell, value);
}

/// Reads until the cache answers, and returns the value.
std::uint64_t read_warm(const gl::Space& space, gl::Handle& h, Cell cell) {
  for (int i = 0; i < 1000; ++i) {
    const std::uint64_t hits = space.stats().hits;
    const std::uint64_t value = h.read(cell);
    if (space.stats().hits > hits) return value;
  }
  throw std::runtime_error("the block is never cached");
}

TEST_CASE("every kind of write reaches a cached block", "[global]") {
  Trio trio(tcp_carried());
  const Cell cell = own_block(trio, 2, 400);
  CHECK(read_warm(trio.space, trio.h, cell) == 0);
  gl::Handle other = trio.space.handle();
  const std::uint64_t misses = trio.space.stats().misses;
  CHECK(eventually([&] {
    const std::uint64_t before = trio.space.stats().misses;
    return other.read(cell + 63) == 0 && trio.space.stats().misses == before;
  }));

  write_and_fence(trio.two, cell, 1);
  CHECK(read_warm(trio.space, trio.h, cell) == 1);
  write_and_fence(trio.three, cell, 2);
  CHECK(read_warm(trio.space, trio.h, cell) == 2);
  CHECK(trio.space.stats().invalidations == 2);
  CHECK(trio.space.stats().misses >= misses + 2);
  other.fetch_add(cell, 1);
  CHECK(read_warm(trio.space, trio.h, cell) == 3);
  trio.two.run([](ProcessState& state, Cell at) { member_state(state).h.fetch_add(at, 1); }, cell);
  CHECK(read_warm(trio.space, trio.h, cell) == 4);
  trio.three.run(
      [](ProcessState& state, Cell at) {
        gl::Handle& h = member_state(state).h;
        h.write(at, std::vector<std::uint64_t>(400 * block_words, 5));
        h.write(at + 1, 6);
        h.mfence();
      },
      cell);
  CHECK(read_warm(trio.space, trio.h, cell) == 5);
  CHECK(trio.h.read(cell + 1) == 6);

  const gl::SpaceStats before = trio.space.stats();
  std::vector<std::uint64_t> all(400 * block_words);
  trio.h.read(cell, all);
  CHECK(std::ranges::count(all, 5) == std::ssize(all) - 1);
  CHECK(trio.space.stats().misses == before.misses);

  CHECK(trio.three.run(
            [](ProcessState& state, Cell at) {
              member_state(state).h.free(at);
              return member_state(state).h.allocate<std::uint64_t>(1,
                                                                   {.home = 2, .alignment = 512});
            },
            cell) == cell);
  CHECK(trio.h.read(cell) == 0);
  CHECK(trio.node.notifications().empty());
  CHECK_FALSE(trio.node.probe({.mask = 0}));
}

TEST_CASE("a block that is written all the time stops being cached, until that ends", "[global]") {
  Trio trio(tcp_carried());
  const Cell cell = own_block(trio, 2);
  NodeProcess& writer = GENERATE(true, false) ? trio.two : trio.three;
  for (std::uint64_t i = 1; i <= 40; ++i) {
    write_and_fence(writer, cell, i);
    REQUIRE(trio.h.read(cell) == i);
  }
  CHECK(trio.space.stats().invalidations <= 4);
  CHECK(read_warm(trio.space, trio.h, cell) == 40);
}

TEST_CASE("a stopped or dead sharer holds a writer up for a lease at most", "[global]") {
  Trio trio(tcp_carried(), scaled(5s));
  const Cell cell = own_block(trio, 1);
  const auto read = [](ProcessState& state, Cell at) { return member_state(state).h.read(at); };
  const auto warm = [](ProcessState& state, Cell at) {
    return read_warm(member_state(state).space, member_state(state).h, at);
  };
  CHECK(trio.two.run(warm, cell) == 0);
  CHECK(trio.three.run(warm, cell) == 0);
  trio.two.stop();
  trio.three.kill();
  write_and_fence(trio.one, cell, 1);
  trio.two.resume();
  CHECK(trio.two.run(read, cell) == 1);

  const Cell far = own_block(trio, 2);
  read_warm(trio.space, trio.h, far);
  trio.two.kill();
  CHECK(eventually([&] { return error_of([&] { trio.h.read(far); }) == errc::peer_lost; }));
}

TEST_CASE("members that map a heap and members that cache it stay coherent", "[global][threads]") {
  const Job job;
  constexpr std::uint64_t rounds = 150;
  in_parallel(3, [&](std::size_t index) {
    NodeOptions options = job.options(std::to_string(index));
    if (index == 2) options.path = Path::carried;
    const Node node(options);
    const gl::Space space =
        result(gl::Space::join(node, {.name = "heap", .members = 3, .bytes = heap_size}));
    gl::Handle h = space.handle();
    if (index == 0)
      h.publish("cells", h.allocate<std::uint64_t>(3 * block_words, {.alignment = 512}));
    const Cell turn = h.find<std::uint64_t>("cells");
    const Cell sum = turn + block_words;
    ROLE_CHECK((h.local(turn) != nullptr) == (index == 0) && h.local_writable(turn) == nullptr);
    // Each waits for its turn by reading alone, and the last has a second thread that only reads.
    std::jthread reader([&](const std::stop_token& stop) {
      gl::Handle own = space.handle();
      for (std::uint64_t last = 0; index == 2 && !stop.stop_requested();
           std::this_thread::sleep_for(50us))
        ROLE_CHECK(std::exchange(last, own.read(turn)) <= own.read(turn) && own.read(sum) >= last);
    });
    for (std::uint64_t i = index; i < 3 * rounds; i += 3) {
      await_value(h, turn, i);
      const gl::Lock lock = h.lock(sum);
      ROLE_CHECK(h.read(sum) == i);
      h.write(sum, i + 1);
      h.sfence();
      h.write(turn, i + 1);
    }
    result(node.barrier("end", 3));
    reader = {};
    result(node.barrier("stopped", 3));
  });
  SUCCEED();
}

TEST_CASE("the cache keeps what is used through a scan, and takes in a new working set",
          "[global]") {
  gl::detail::Cache cache(256 * KiB);
  const Bytes block(512, std::byte{1});
  std::array<std::byte, 8> word{};
  const auto hits_in = [&](std::uint64_t first, std::uint64_t count) {
    std::uint64_t hits = 0;
    for (std::uint64_t i = first; i < first + count; ++i) {
      const gl::Address at(1, i * 512);
      cache.read(at, word, true) ? void(++hits) : void(cache.fill(at, block));
    }
    return hits;
  };
  for (int i = 0; i < 3; ++i) hits_in(0, 300);
  CHECK(hits_in(1000, 50'000) == 0);
  CHECK(hits_in(0, 300) >= 285);
  for (int i = 0; i < 8; ++i) hits_in(100'000, 400);
  CHECK(hits_in(100'000, 400) >= 360);
  // It holds no more than its bytes.
  hits_in(200'000, 1024);
  CHECK(hits_in(200'000, 1024) < 512);
}

}  // namespace
}  // namespace farpoint::test
