// What is built on reads, writes and locks: calls on many addresses, reallocation and the Map.

#include <numeric>
#include <random>

#include "global/trio.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("many addresses are read and locked at once, in any order", "[global]") {
  Trio trio(GENERATE(shm_mapped(), tcp_carried()));
  std::vector<Cell> cells;
  for (std::uint64_t i = 0; i < 12; ++i) {
    cells.push_back(trio.cell(1 + i % 3));
    trio.h.write(cells.back(), i);
  }
  cells.push_back(cells[4]);
  std::vector<std::uint64_t> values(cells.size());
  trio.h.read_many(cells, std::span(values));
  CHECK(values == std::vector<std::uint64_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 4});
  CHECK(error_of([&] { trio.h.read_many(cells, std::span(values).first(3)); }) ==
        errc::invalid_argument);
  trio.h.mfence();
  cells.pop_back();

  const auto move_units = [](ProcessState& state, std::vector<Cell> all) {
    gl::Handle& h = member_state(state).h;
    std::mt19937 random(member_state(state).space.self());
    std::vector<std::uint64_t> seen(all.size());
    for (int i = 0; i < 30; ++i) {
      std::ranges::shuffle(all, random);
      gl::Lock lock = h.lock_many(std::array{all[0], all[1], all[2], all[0]});
      h.write(all[0], h.read(all[0]) + 2);
      for (const Cell from : {all[1], all[2]}) h.write(from, h.read(from) - 1);
      lock.unlock();
      lock = h.lock_many_shared(all);
      h.read_many(all, std::span(seen));
      ensure(std::accumulate(seen.begin(), seen.end(), std::uint64_t{0}) == 66, "the sum holds");
    }
  };
  auto second = trio.two.start(move_units, cells);
  auto third = trio.three.start(move_units, cells);
  trio.one.run(move_units, cells);
  second.get();
  third.get();
}

TEST_CASE("reallocating keeps a block's objects, and zeroes the new ones", "[global]") {
  Trio trio(tcp_carried());
  const gl::Member home = GENERATE(1, 2);
  gl::Handle& h = trio.h;
  const auto holds = [&](Cell block, std::size_t sevens, std::size_t zeros) {
    std::vector<std::uint64_t> expected(sevens, 7);
    expected.resize(sevens + zeros);
    std::vector<std::uint64_t> found(expected.size());
    h.read(block, found);
    return found == expected;
  };
  const Cell first = h.allocate<std::uint64_t>(100, {.home = home});
  h.write(first, std::vector<std::uint64_t>(100, 7));
  CHECK(h.reallocate(first, 21) == first);
  CHECK(h.reallocate(first, 200) == first);
  CHECK(holds(first, 21, 179));
  const Cell neighbour = h.allocate<std::uint64_t>(1, {.near = first});
  const Cell moved = h.reallocate(first, 3000);
  CHECK(moved > neighbour);
  CHECK(moved.member() == home);
  CHECK(holds(moved, 21, 2979));
  CHECK(error_of([&] { std::ignore = h.reallocate(first, 1); }) == errc::invalid_argument);
  CHECK(error_of([&] { std::ignore = h.reallocate(moved, SIZE_MAX); }) == errc::too_large);
  CHECK(holds(moved, 21, 2979));
  CHECK(h.reallocate(Cell(), 1).member() == 1);
}

TEST_CASE("memory that is homed here has a plain pointer", "[global]") {
  Trio trio(shm_mapped());
  const Cell cell = trio.cell(1);
  *trio.h.local_writable(cell) = 5;
  trio.h.mfence();
  CHECK(trio.two.run(
            [](ProcessState& state, Cell at) { return member_state(state).h.fetch_add(at, 1); },
            cell) == 5);
  CHECK(*trio.h.local(cell) == 6);
  CHECK(trio.h.local(trio.cell(2)) == nullptr);
  CHECK(error_of([&] { trio.h.local(cell, heap_size); }) == errc::out_of_bounds);
}

TEST_CASE("a map agrees with a model as it grows and shrinks", "[global]") {
  Solo solo;
  gl::Map map = gl::Map::open(solo.h, "users");
  gl::Map again = gl::Map::open(solo.space.handle(), "users");
  std::map<std::string, std::string> model;
  std::mt19937 random(1);
  for (int step = 0; step < 6000; ++step) {
    const unsigned number = random() % 700;
    const std::string key =
        std::string(number % 3, '\0') + (number == 0 ? "" : std::to_string(number));
    if (random() % 4 == 0) {
      REQUIRE(map.erase(key) == (model.erase(key) == 1));
    } else if (random() % 2 == 0) {
      map.put(key, model[key] = std::string(random() % 100, static_cast<char>(step)));
    } else {
      REQUIRE(again.get(key) == (model.contains(key) ? std::optional(model[key]) : std::nullopt));
    }
  }
  map.put("kept", "value");
  CHECK(error_of([&] { map.put("kept", std::string(heap_size - 100, 'x')); }) ==
        errc::resource_limit);
  CHECK(map.get("kept") == "value");
  solo.h.publish("cell", solo.h.allocate<int>(1));
  CHECK(error_of([&] { std::ignore = gl::Map::open(solo.h, "cell"); }) == errc::invalid_argument);
}

TEST_CASE("a map can be opened after the member that made it has died", "[global]") {
  Trio trio(GENERATE(shm_mapped(), tcp_carried()));
  const Cell at_maker = trio.cell(2);
  trio.two.run([](ProcessState& state) {
    gl::Map map = gl::Map::open(member_state(state).h, "spread");
    for (int key = 0; key < 30; ++key) map.put(std::to_string(key), "value");
  });
  trio.two.kill();
  REQUIRE(
      eventually([&] { return error_of([&] { trio.h.swap(at_maker, 0); }) == errc::peer_lost; }));
  gl::Map map = gl::Map::open(trio.h, "spread");
  int kept = 0;
  for (int key = 0; key < 30; ++key) {
    const std::error_code code =
        error_of([&] { kept += map.get(std::to_string(key)) == "value" ? 1 : 0; });
    CHECK((code == ok || code == errc::peer_lost));
  }
  CHECK(kept >= 10);
}

TEST_CASE("members that make a map at once get the same one", "[global]") {
  Trio trio(shm_mapped());
  const auto count = [](ProcessState& state, Cell arrived) {
    gl::Handle& h = member_state(state).h;
    for (std::uint64_t round = 1; round <= 8; ++round) {
      h.fetch_add(arrived, 1);
      await_value(h, arrived, 3 * round);
      gl::Map::open(h, std::to_string(round))
          .put(std::to_string(member_state(state).space.self()), "");
    }
  };
  const Cell arrived = trio.cell(1);
  auto second = trio.two.start(count, arrived);
  auto third = trio.three.start(count, arrived);
  trio.one.run(count, arrived);
  second.get();
  third.get();
  for (int round = 1; round <= 8; ++round) {
    gl::Map map = gl::Map::open(trio.h, std::to_string(round));
    CHECK((map.get("1") && map.get("2") && map.get("3")));
  }
}

TEST_CASE("a map stays whole when members die in the middle of their calls", "[global]") {
  Trio trio(GENERATE(shm_mapped(), tcp_carried()));
  constexpr std::uint64_t keys = 150;
  const Cell rounds = trio.cell(1);
  // A value is one byte many times over, and its length follows from that byte.
  const auto churn = [](ProcessState& state, Cell progress) {
    gl::Handle& h = member_state(state).h;
    gl::Map map = gl::Map::open(h, "shared", {.home = 1});
    for (std::uint64_t i = 0; i < 100'000'000; i = h.fetch_add(progress, 1) + 1) {
      const std::string key = std::to_string(i * 7 % keys);
      i % 5 == 0 ? void(map.erase(key))
                 : map.put(key, std::string(1 + i % 200, static_cast<char>(i % 200)));
    }
  };
  auto second = trio.two.start(churn, rounds);
  auto third = trio.three.start(churn, rounds);
  gl::Map map = gl::Map::open(trio.h, "shared", {.home = 1});
  const auto all_whole = [&] {
    bool whole = true;
    for (std::uint64_t key = 0; key < keys; ++key) {
      const std::string value = map.get(std::to_string(key)).value_or(std::string(1, '\0'));
      whole &= value == std::string(1 + static_cast<unsigned char>(value.at(0)), value[0]);
    }
    return whole;
  };
  for (NodeProcess* victim : {&trio.two, &trio.three}) {
    const std::uint64_t until = trio.h.read(rounds) + 150;
    bool whole = true;
    REQUIRE(eventually([&] { return !(whole &= all_whole()) || trio.h.read(rounds) > until; },
                       scaled(30s)));
    REQUIRE(whole);
    victim->kill();
  }
  CHECK_THROWS(second.get());
  CHECK_THROWS(third.get());
  CHECK(all_whole());
  for (std::uint64_t key = 0; key < keys; ++key) map.put(std::to_string(key), "last");
  for (std::uint64_t key = 0; key < keys; ++key) REQUIRE(map.get(std::to_string(key)) == "last");
}

}  // namespace
}  // namespace farpoint::test
