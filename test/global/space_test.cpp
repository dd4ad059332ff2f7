// Pointers, joining, roots, the allocator, and the programs that are built on them.

#include <array>
#include <list>
#include <random>

#include "global/trio.hpp"

namespace farpoint::test {
namespace {

struct Link {
  gl::Ptr<Link> next;
  std::uint64_t value;
};

TEST_CASE("a pointer is a member and an offset in 64 bits", "[global]") {
  STATIC_REQUIRE(sizeof(gl::Ptr<Link>) == 8);
  STATIC_REQUIRE(gl::Storable<Link>);
  CHECK((gl::Ptr<int>() == nullptr));
  CHECK(std::bit_cast<std::uint64_t>(gl::Ptr<int>(nullptr)) == 0);

  const gl::Ptr<Link> first(gl::Address(2, 0));
  CHECK((first != nullptr));
  gl::Ptr<Link> later = first + 3;
  CHECK(later.member() == 2);
  CHECK(later.offset() == 48);
  CHECK((first < later));
  CHECK(first - later == -3);
  CHECK((--later).offset() == 32);
  CHECK(later.as<std::uint64_t>(offsetof(Link, value)).offset() == 40);
  CHECK((first - 1).member() == 2);
  CHECK(first - 1 + 1 == first);
}

TEST_CASE("the manual's example runs, beside a node that is no member", "[global][threads]") {
  const Job job;
  const Node stranger(job.options("stranger"));
  std::array<int, 3> values{};
  in_parallel(3, [&](std::size_t thread) {
    const Node node(job.options("node " + std::to_string(thread)));
    gl::Space space =
        gl::Space::join(node, {.name = "heap", .members = 3, .bytes = 64 << 20}).wait();
    gl::Handle h = space.handle();
    gl::Ptr<int> p = h.allocate<int>(1);
    h.write(p, 5);
    h.mfence();
    values.at(thread) = h.read(p);
    ROLE_CHECK(p.member() == thread + 1 && space.members() == 3);
  });
  CHECK(values == std::array{5, 5, 5});
}

TEST_CASE("joining is a request, and says why it failed", "[global][threads]") {
  const Job job;
  const Node node(job.options("a"));
  const auto code = [&](const gl::SpaceOptions& options) {
    return outcome(gl::Space::join(node, options));
  };
  CHECK(code({.members = 1, .bytes = 1}) == errc::invalid_argument);
  CHECK(code({.name = "heap", .bytes = 1}) == errc::invalid_argument);
  CHECK(code({.name = "heap", .members = 1}) == errc::invalid_argument);
  CHECK(code({.name = std::string(201, 'x'), .members = 1, .bytes = 1}) == errc::too_large);
  CHECK(code({.name = "heap", .members = 49, .bytes = 1}) == errc::too_large);
  CHECK(code({.name = "heap", .members = 1, .bytes = UINT64_MAX}) == errc::too_large);
  CHECK(code({.name = "alone", .members = 2, .bytes = 1, .timeout = 30ms}) == errc::timed_out);
  CHECK(error_of([] { gl::Space().handle(); }) == errc::invalid_argument);
  CHECK(error_of([] { gl::Handle().mfence(); }) == errc::invalid_argument);

  Request<gl::Space> given_up = gl::Space::join(node, {.name = "no", .members = 2, .bytes = 1});
  CHECK_FALSE(given_up.wait_for(5ms));
  given_up.cancel();
  CHECK(outcome(given_up) == errc::cancelled);

  const gl::Space once = result(gl::Space::join(node, {.name = "one", .members = 1, .bytes = 1}));
  CHECK(code({.name = "one", .members = 1, .bytes = 1}) == errc::name_taken);

  std::promise<std::error_code> continued;
  gl::Space::join(node, {.name = "two", .members = 2, .bytes = 4096})
      .then([&](Request<gl::Space> ended) { continued.set_value(ended.status()); });
  const Node other(job.options("b"));
  CHECK(mentions(failure(gl::Space::join(other, {.name = "two", .members = 2, .bytes = 8192})),
                 "\"a\" did not give 8192 as `bytes`"));
  CHECK(continued.get_future().get() == errc::invalid_argument);
}

TEST_CASE("a root can be published once, and the number of roots is limited", "[global]") {
  Solo solo;
  const auto link = solo.h.allocate<Link>(2);
  CHECK(error_of([&] { solo.h.find<Link>("list", {.timeout = 5ms}); }) == errc::not_found);
  auto found = std::async([&] { return solo.space.handle().find<Link>("list"); });
  solo.h.publish("list", link);
  CHECK(found.get() == link);
  CHECK(error_of([&] { solo.h.publish("list", link + 1); }) == errc::name_taken);
  CHECK(error_of([&] { solo.h.publish("null", {}); }) == errc::out_of_bounds);
  CHECK(error_of([&] { solo.h.publish("", link); }) == errc::invalid_argument);

  for (std::size_t i = 1; i < gl::limits::roots; ++i) solo.h.publish(std::to_string(i), link + i);
  CHECK(error_of([&] { solo.h.publish("more", link); }) == errc::too_large);
  CHECK(solo.h.find<Link>("1023") == link + 1023);
  CHECK(solo.h.find<Link>("list") == link);
}

TEST_CASE("wild pointers and wrong calls damage nothing", "[global]") {
  Solo solo;
  gl::Handle& h = solo.h;
  const Cell all = h.allocate<std::uint64_t>(heap_size / 8);
  const Cell end = all + heap_size / 8;
  h.write(end - 1, 7);
  for (const Cell wild : {Cell(), end, all - 1, end + 100, Cell(gl::Address(2, 0))}) {
    CHECK(error_of([&] { h.read(wild); }) == errc::out_of_bounds);
    CHECK(error_of([&] { h.write(wild, 1); }) == errc::out_of_bounds);
    CHECK(error_of([&] { h.swap(wild, 1); }) == errc::out_of_bounds);
    if (wild) CHECK(error_of([&] { h.free(wild); }) == errc::invalid_argument);
  }
  CHECK(error_of([&] { h.write(end - 1, std::vector<std::uint64_t>(2)); }) == errc::out_of_bounds);
  CHECK(error_of([&] { h.fetch_add(all.as<std::uint64_t>(4), 1); }) == errc::misaligned);
  CHECK(error_of([&] { h.free(all + 1); }) == errc::invalid_argument);
  CHECK(error_of([&] { h.free(all + 8); }) == errc::invalid_argument);
  h.free({});

  const auto refusal = [&](std::size_t count, const gl::Placement& placement) {
    return error_of([&] { h.allocate<std::uint64_t>(count, placement); });
  };
  CHECK(refusal(0, {}) == errc::invalid_argument);
  CHECK(refusal(1, {.home = 2}) == errc::invalid_argument);
  CHECK(refusal(1, {.home = 1, .near = all}) == errc::invalid_argument);
  CHECK(refusal(1, {.alignment = 48}) == errc::invalid_argument);
  CHECK(refusal(1, {.alignment = 8192}) == errc::too_large);
  CHECK(refusal(SIZE_MAX / 8 + 2, {}) == errc::too_large);
  CHECK(refusal(1, {}) == errc::resource_limit);
  CHECK(h.read(end - 1) == 7);
  h.free(all);
  CHECK(h.allocate<std::uint64_t>(heap_size / 8) == all);
}

TEST_CASE("members that allocate at once never share a line", "[global]") {
  Trio trio(shm_mapped());
  const auto churn = [](ProcessState& state) {
    in_parallel(2, [&](std::size_t thread) {
      gl::Handle h = member_state(state).space.handle();
      const std::uint64_t own = 2 * member_state(state).space.self() + thread;
      for (std::size_t i = 0; i < 1500; ++i) {
        const std::vector<std::uint64_t> stamp(1 + i * 37 % 600, own);
        std::vector<std::uint64_t> back(stamp.size());
        const Cell block = h.allocate<std::uint64_t>(stamp.size(), {.home = 1});
        h.write(block, stamp);
        h.read(block, back);
        ROLE_CHECK(back == stamp);
        h.free(block);
      }
    });
  };
  auto second = trio.two.start(churn);
  auto third = trio.three.start(churn);
  trio.one.run(churn);
  second.get();
  third.get();
  CHECK(trio.h.allocate<std::byte>(heap_size).member() == 1);
}

TEST_CASE("the hash table example gets its sums right", "[global]") {
  const TempDir store;
  const Strings env{"FARPOINT_RENDEZVOUS=" + store.url(), "FARPOINT_DEVICES=lo",
                    std::string("FARPOINT_TRANSPORTS=") + GENERATE("shm", "tcp")};
  std::list<Process> members;
  for (int i = 0; i < 3; ++i)
    members.emplace_back(Strings{build_path("examples/hash_table"), "3"}, ProcessOptions{env});
  for (Process& member : members) {
    CHECK(member.wait() == 0);
    CHECK(member.err() == "");
    CHECK_THAT(member.out(), contains("100 of 100 sums are right"));
  }
}

TEST_CASE("the benchmark of the global address space runs", "[global]") {
  const Output done = run({build_path("bench/global"), "0.001"});
  CHECK(done.status == 0);
  CHECK_THAT(done.out, contains("local write"));
  CHECK_THAT(done.out, contains("tcp  lock_shared, unlock"));
  const Output cached = run({build_path("bench/global_cache"), "--seconds", "0.001"});
  CHECK(cached.status == 0);
  CHECK_THAT(cached.out, contains("uniform, half writes"));
}

/// Tracks which cache lines of each member's heap are allocated.
class HeapModel {
 public:
  bool has_room(gl::Member member, std::size_t bytes, std::size_t alignment) const {
    const std::string room(lines_in(bytes), free_line);
    const std::string& lines = members_[member - 1];
    for (std::size_t first = 0; first < lines.size(); first += lines_in(alignment)) {
      if (lines.compare(first, room.size(), room) == 0) return true;
    }
    return false;
  }
  /// Returns false if one of the lines already had that state.
  bool set(gl::Address block, std::size_t bytes, char state) {
    std::string& lines = members_.at(block.member() - 1);
    bool changed = true;
    for (std::size_t i = 0; i < lines_in(bytes); ++i)
      changed &= std::exchange(lines.at(block.offset() / 64 + i), state) != state;
    return changed;
  }

  static constexpr std::size_t model_heap = 16 * KiB;
  static constexpr char free_line = '.';
  static constexpr char taken_line = '#';

 private:
  static std::size_t lines_in(std::size_t bytes) { return (bytes + 63) / 64; }
  std::vector<std::string> members_{3, std::string(model_heap / 64, free_line)};
};

}  // namespace

void check_allocator(Trio& trio) {
  const std::uint64_t seed = env_number("FARPOINT_TEST_SEED", 1);
  INFO("the allocator against a model, with FARPOINT_TEST_SEED=" << seed);
  // A second space on the same nodes, small and empty.
  const auto join = [](ProcessState& state) {
    const gl::SpaceOptions small{.name = "small", .members = 3, .bytes = HeapModel::model_heap};
    member_state(state).small = result(gl::Space::join(*state.node, small)).handle();
  };
  auto second = trio.two.start(join);
  auto third = trio.three.start(join);
  trio.one.run(join);
  second.get();
  third.get();

  using Block = gl::Ptr<std::byte>;
  const auto allocate = [](ProcessState& state, std::size_t size, const gl::Placement& placement) {
    gl::Handle& h = member_state(state).small;
    const Block block = h.allocate<std::byte>(size, placement);
    Bytes got(size, std::byte{1});
    h.read(block, got);
    ensure(same(got, Bytes(size)), "a new block is zeroed");
    h.write(block, pattern(size, block.offset() + block.member()));
    h.mfence();
    return block;
  };
  const auto free = [](ProcessState& state, Block block, std::size_t size) {
    gl::Handle& h = member_state(state).small;
    Bytes got(size);
    h.read(block, got);
    ensure(has_pattern(got, block.offset() + block.member()), "a block keeps its bytes");
    ensure(error_of([&] { h.free(block + (size > 64 ? 64 : 1)); }) == errc::invalid_argument,
           "a pointer into a block is refused");
    h.free(block);
    ensure(error_of([&] { h.free(block); }) == errc::invalid_argument, "a double free is refused");
  };

  std::mt19937_64 random(seed);
  HeapModel model;
  std::vector<std::pair<Block, std::size_t>> live;
  std::size_t spills = 0;
  std::size_t refusals = 0;
  for (int step = 0; step < (trio.variant.emulated() ? 30 : 200); ++step) {
    const gl::Member caller = 1 + random() % 3;
    NodeProcess& process = caller == 1 ? trio.one : (caller == 2 ? trio.two : trio.three);
    if (!live.empty() && random() % 3 == 0) {
      std::swap(live[random() % live.size()], live.back());
      process.run(free, live.back().first, live.back().second);
      model.set(live.back().first, live.back().second, HeapModel::free_line);
      live.pop_back();
      continue;
    }
    const std::size_t size = 1 + random() % (random() % 4 == 0 ? 200 : 12 * KiB);
    gl::Placement placement{.alignment = std::size_t{1} << random() % 13};
    placement.home = random() % 4;
    if (placement.home == 0 && !live.empty() && random() % 2 == 0) placement.near = live[0].first;
    const gl::Member wanted =
        placement.near ? placement.near.member() : (placement.home != 0 ? placement.home : caller);
    gl::Member expected = 0;
    for (gl::Member turn = 0; turn < 3 && expected == 0; ++turn) {
      const gl::Member member = (wanted - 1 + turn) % 3 + 1;
      if (model.has_room(member, size, placement.alignment)) expected = member;
    }
    if (expected == 0) {
      REQUIRE(error_of([&] { process.run(allocate, size, placement); }) == errc::resource_limit);
      ++refusals;
      continue;
    }
    const Block block = process.run(allocate, size, placement);
    REQUIRE(block.member() == expected);
    REQUIRE(block.offset() % std::max<std::size_t>(placement.alignment, 64) == 0);
    REQUIRE(model.set(block, size, HeapModel::taken_line));
    spills += expected != wanted;
    live.emplace_back(block, size);
  }
  CHECK(spills > 0);
  CHECK(refusals > 0);
}

}  // namespace farpoint::test
