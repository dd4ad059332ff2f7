// Members that are alive, but stopped or cut off for a while.

#include <sys/mman.h>

#include <csignal>
#include <filesystem>

#include "global/member_links.hpp"
#include "global/trio.hpp"

namespace farpoint::test {
namespace {

void hold_lock(NodeProcess& process, Cell cell) {
  process.run([](ProcessState& state,
                 Cell at) { member_state(state).held = member_state(state).h.lock(at); },
              cell);
}

std::error_code release_lock(NodeProcess& process) {
  return process.run(
      [](ProcessState& state) { return error_of([&] { member_state(state).held.unlock(); }); });
}

/// On one host the probes are never wrong, so this gives a wrong verdict in their place.
void give_up(const Node& node, gl::Member member) {
  detail::NodeCore& core = detail::Handles::of(node);
  const detail::Reactor::Change change(core.reactor());
  static_cast<gl::detail::MemberLinks*>(core.engine().services().begin()->second)
      ->lose(member, "is silent", false);
}

/// On a loaded machine even a member that runs may miss the short timeout of these tests.
void patiently(const std::function<void()>& access) {
  REQUIRE(eventually([&] { return !error_of(access); }));
}

TEST_CASE("an access to a stopped member times out, and the next one works", "[global]") {
  Trio trio(tcp_carried(), scaled(400ms));
  const Cell cell = trio.two.run(
      [](ProcessState& state) { return member_state(state).h.allocate<std::uint64_t>(20'000); });
  std::vector<std::uint64_t> many(20'000, 9);
  const std::array<std::function<void()>, 3> accesses{[&] { trio.h.read(cell, many); },
                                                      [&] { trio.h.fetch_add(cell, 100); },
                                                      [&] {
                                                        trio.h.write(cell, 100);
                                                        trio.h.write(cell, many);
                                                        trio.h.mfence();
                                                      }};
  for (std::uint64_t round = 1; const auto& access : accesses) {
    CAPTURE(round);
    trio.two.stop();
    const Error error = thrown(access);
    CHECK(error.code() == errc::timed_out);
    CHECK(mentions(error, "member 2"));
    trio.two.resume();
    // What has failed is in the stopped member's socket, and must not take effect now.
    std::uint64_t value = 0;
    patiently([&] { value = trio.h.read(cell); });
    CHECK(value == round - 1);
    patiently([&] {
      trio.h.write(cell, round);
      trio.h.publish("root " + std::to_string(round), cell);
    });
    ++round;
  }
}

TEST_CASE("a lock whose home was stopped during the call is settled once that answers",
          "[global]") {
  Trio trio(tcp_carried(), scaled(400ms));
  Cell cell;
  patiently([&] { cell = trio.cell(2); });
  const auto becomes_free = [&] {
    return eventually([&] {
      return trio.two.run(
          [](ProcessState& state, Cell at) { return bool(member_state(state).h.try_lock(at)); },
          cell);
    });
  };
  trio.two.stop();
  CHECK(error_of([&] { std::ignore = trio.h.lock(cell); }) == errc::timed_out);
  trio.two.resume();
  CHECK(becomes_free());

  gl::Lock lock;
  patiently([&] { lock = trio.h.lock(cell); });
  trio.two.stop();
  REQUIRE(outcome(trio.node.disconnect("2")) == ok);
  CHECK(error_of([&] { lock.unlock(); }) == errc::timed_out);
  trio.two.resume();
  CHECK(becomes_free());
}

TEST_CASE("a lock's own timeout covers a silent member", "[global]") {
  Trio trio(tcp_carried());
  const Cell here = trio.cell(1);
  const Cell there = trio.cell(2);
  const Cell orphan = trio.cell(1);
  hold_lock(trio.three, orphan);
  trio.three.kill();
  REQUIRE(error_of([&] { std::ignore = trio.h.lock(orphan); }) == errc::peer_lost);
  const gl::WaitOptions brief{.timeout = 10ms};
  const std::array<std::function<gl::Lock()>, 4> calls{
      [&] { return trio.h.lock(there, 1, brief); },
      [&] {
        return trio.h.lock_many(std::array{here, there}, brief);
      },
      [&] { return trio.h.recover(orphan, 1, brief); },
      [&] {
        trio.h.write(there, 5);
        return trio.h.lock(here, 1, brief);
      }};
  trio.two.stop();
  for (const auto& call : calls) {
    const Error error = thrown(call);
    CHECK(error.code() == errc::timed_out);
    REQUIRE(mentions(error, "did not answer within the lock's timeout of 10 ms"));
  }
  trio.two.resume();
  CHECK(trio.h.lock_many(std::array{here, there}, {.timeout = scaled(5s)}));
  CHECK(trio.h.read(there) == 5);
  CHECK(trio.h.recover(orphan).recovered());
}

TEST_CASE("an allocation or a free that times out leaks nothing", "[global]") {
  Trio trio(tcp_carried(), scaled(400ms));
  // Each call that fails leaves `block` allocated, if it is not null.
  Cell block;
  const auto churn = [&](std::atomic<int>& calls) {
    for (; calls < 1'000'000; ++calls) {
      if (!block) {
        block = trio.h.allocate<std::uint64_t>(1000, {.home = 2});
      } else if (calls % 4 != 3) {
        block = trio.h.reallocate(block, calls % 4 == 1 ? 2000 : 500);
      } else {
        trio.h.free(block);
        block = {};
      }
    }
  };
  for (int round = 0; round < 4; ++round) {
    std::atomic<int> calls = 0;
    auto failure = std::async([&] { return error_of([&] { churn(calls); }); });
    REQUIRE(eventually(
        [&] { return calls > round || failure.wait_for(0s) == std::future_status::ready; }));
    trio.two.stop();
    CHECK(failure.get() == errc::timed_out);
    trio.two.resume();
    patiently([&] { trio.h.fetch_add(Cell(gl::Address(2, 0)), 0); });
  }
  if (!block) patiently([&] { block = trio.cell(2); });
  trio.two.stop();
  CHECK(error_of([&] { trio.h.free(block); }) == ok);
  trio.two.resume();
  CHECK(eventually([&] {
    return trio.two.run([](ProcessState& state) {
      const auto all = member_state(state).h.allocate<std::byte>(heap_size);
      member_state(state).h.free(all);
      return all.member() == 2;
    });
  }));
}

TEST_CASE("a member that leaves while its link is down leaves no lock behind", "[global]") {
  Trio trio(tcp_carried(), scaled(400ms));
  Cell cell;
  patiently([&] { cell = trio.cell(2); });
  gl::Lock lock;
  patiently([&] { lock = trio.h.lock(cell); });
  trio.two.stop();
  CHECK(error_of([&] { trio.h.fetch_add(cell, 1); }) == errc::timed_out);
  CHECK(error_of([&] { lock.unlock(); }) == errc::timed_out);
  trio.h = {};
  trio.space = {};
  trio.one.run([](ProcessState& state) { state.kept.reset(); });
  trio.two.resume();
  CHECK(trio.three.run(
            [](ProcessState& state, Cell at) {
              return error_of([&] {
                std::ignore = member_state(state).h.recover(at, 1, {.timeout = scaled(5s)});
              });
            },
            cell) == ok);
}

TEST_CASE("a recovery that fails leaves its lines to be recovered", "[global]") {
  Trio trio(GENERATE(tcp_carried(), shm_mapped()));
  const Cell cells = trio.h.allocate<std::uint64_t>(16);
  hold_lock(trio.two, cells);
  hold_lock(trio.three, cells + 8);
  trio.two.kill();
  REQUIRE(error_of([&] { std::ignore = trio.h.lock(cells); }) == errc::peer_lost);
  CHECK(error_of([&] { std::ignore = trio.h.recover(cells, 16, {.timeout = 300ms}); }) ==
        errc::timed_out);
  CHECK(error_of([&] { std::ignore = trio.h.lock(cells); }) == errc::peer_lost);
  CHECK(trio.h.recover(cells).recovered());
  CHECK(trio.h.try_lock(cells));
}

TEST_CASE("a death on this host is noticed while the store is down", "[global]") {
  Trio trio(tcp_carried());
  const Cell cell = trio.cell(1);
  hold_lock(trio.two, cell);
  const std::string store = trio.options("1").rendezvous.substr(std::size("file://") - 1);
  std::filesystem::rename(store, store + ".away");
  write_file(store, "not a folder");
  trio.two.kill();
  CHECK(trio.h.recover(cell, 1, {.timeout = scaled(5s)}).recovered());
  std::filesystem::remove(store);
  std::filesystem::rename(store + ".away", store);
}

TEST_CASE("a holder whose link breaks keeps its lock, and unlocks over a new one", "[global]") {
  Trio trio(GENERATE(tcp_carried(), shm_mapped()));
  const Cell cell = trio.cell(1);
  hold_lock(trio.two, cell);
  REQUIRE(outcome(trio.node.disconnect("2")) == ok);
  CHECK(error_of([&] { std::ignore = trio.h.recover(cell, 1, {.timeout = 200ms}); }) ==
        errc::timed_out);
  auto waiter = std::async([&] { return trio.space.handle().recover(cell).recovered(); });
  CHECK(release_lock(trio.two) == ok);
  CHECK_FALSE(waiter.get());
  hold_lock(trio.two, cell);
  CHECK_FALSE(trio.h.try_lock(cell));
  CHECK(release_lock(trio.two) == ok);
}

TEST_CASE("a holder that was wrongly given up can neither write nor release its lock", "[global]") {
  const bool mapped = GENERATE(false, true);
  Trio trio(mapped ? shm_mapped() : tcp_carried());
  const Cell guard = trio.cell(1);
  const std::array<Cell, 2> data{trio.cell(1), trio.cell(3)};
  hold_lock(trio.two, guard);
  trio.two.stop();
  give_up(trio.node, 2);
  CHECK(error_of([&] { std::ignore = trio.h.lock(guard); }) == errc::peer_lost);
  // One that maps the heaps must let go of them first.
  if (mapped) trio.two.resume();
  const gl::Lock second = trio.h.recover(guard);
  CHECK(second.recovered());
  if (!mapped) trio.two.resume();
  for (const Cell cell : data) {
    const auto write = [](ProcessState& state, Cell at) {
      return error_of([&] {
        member_state(state).h.write(at, 1);
        member_state(state).h.mfence();
      });
    };
    CHECK(trio.two.run(write, cell) == errc::peer_lost);
    CHECK(trio.h.read(cell) == 0);
  }
  std::ignore = release_lock(trio.two);
  CHECK_FALSE(trio.three.run(
      [](ProcessState& state, Cell at) { return bool(member_state(state).h.try_lock(at)); },
      guard));
}

TEST_CASE("an expelled holder cannot release a lock that nobody has taken over yet", "[global]") {
  Trio trio(shm_mapped());
  const Cell lines = trio.h.allocate<std::uint64_t>(16);
  trio.two.run([](ProcessState& state,
                  Cell at) { member_state(state).held = member_state(state).h.lock(at, 16); },
               lines);
  give_up(trio.node, 2);
  CHECK(trio.h.recover(lines).recovered());
  std::ignore = release_lock(trio.two);
  CHECK(error_of([&] { std::ignore = trio.h.lock(lines + 8); }) == errc::peer_lost);
  CHECK(trio.h.recover(lines + 8).recovered());
}

TEST_CASE("an expelled holder releases nothing through a mapping that it still has", "[global]") {
  Trio trio(shm_mapped());
  const Cell cell = trio.cell(2);
  gl::Lock lock = trio.h.lock(cell);
  // This is the first step of an expulsion. The mapping ends a moment later.
  trio.two.run(
      [](ProcessState& state, Cell at) {
        auto* const own = reinterpret_cast<std::byte*>(member_state(state).h.local_writable(at));
        detail::word_at<std::uint64_t>(own - at.offset() + gl::detail::Layout{heap_size}.state())
            .fetch_or(gl::detail::member_bit(1));
      },
      cell);
  CHECK(error_of([&] { trio.h.write(cell, 1); }) == errc::peer_lost);
  lock.unlock();
  CHECK_FALSE(trio.three.run(
      [](ProcessState& state, Cell at) { return bool(member_state(state).h.try_lock(at)); }, cell));
}

/// A page of sevens whose first reader is held up until `open` is set.
struct SlowPage {
  static std::span<const std::uint8_t> make() {
    page = mmap(nullptr, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::memset(page, 7, size);
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) {
      reached = true;
      for (const timespec nap{0, 1'000'000}; !open;) nanosleep(&nap, nullptr);
      mprotect(page, size, PROT_READ);
    };
    action.sa_flags = SA_RESETHAND;
    ensure(sigaction(SIGSEGV, &action, nullptr) == 0 && mprotect(page, size, PROT_NONE) == 0,
           "the page is protected");
    return {static_cast<const std::uint8_t*>(page), size};
  }

  static constexpr std::size_t size = 4096;
  static inline void* page = nullptr;
  static inline std::atomic<bool> reached = false;
  static inline std::atomic<bool> open = false;
  static inline std::future<void> reader;
};

TEST_CASE("a lock is not recovered while its holder is copying into a mapped heap", "[global]") {
  Trio trio(shm_mapped());
  using Data = gl::Ptr<std::uint8_t>;
  const Cell guard = trio.cell(1);
  const Data data = trio.h.allocate<std::uint8_t>(SlowPage::size, {.home = 3});
  const Cell at_holder = trio.cell(2);
  hold_lock(trio.two, guard);
  REQUIRE(trio.two.run(
      [](ProcessState& state, Data to) {
        SlowPage::reader = std::async(std::launch::async, [&state, to] {
          member_state(state).h.write(to, SlowPage::make());
        });
        return eventually([] { return SlowPage::reached.load(); });
      },
      data));
  give_up(trio.node, 2);
  CHECK(error_of([&] { std::ignore = trio.h.recover(guard, 1, {.timeout = 100ms}); }) ==
        errc::timed_out);
  trio.two.run([](ProcessState&) {
    SlowPage::open = true;
    SlowPage::reader.get();
  });
  CHECK(trio.h.recover(guard).recovered());
  CHECK(trio.h.read(data + (SlowPage::size - 1)) == 7);
  // Nobody can keep it from writing to its own heap, so nobody reads that any more.
  CHECK(error_of([&] { trio.h.read(at_holder); }) == errc::peer_lost);
}

TEST_CASE("a member that was out of reach during a recovery learns of the expulsion", "[global]") {
  Trio trio(tcp_carried());
  const Cell guard = trio.cell(1);
  const Cell data = trio.cell(3);
  hold_lock(trio.two, guard);
  give_up(trio.node, 2);
  give_up(trio.node, 3);
  CHECK(trio.h.recover(guard).recovered());
  REQUIRE(outcome(trio.node.disconnect("3")) == ok);
  patiently([&] { trio.h.fetch_add(data, 0); });
  CHECK(trio.two.run(
            [](ProcessState& state, Cell at) {
              return error_of([&] { member_state(state).h.fetch_add(at, 1); });
            },
            data) == errc::peer_lost);
  CHECK(trio.h.read(data) == 0);
}

TEST_CASE("a waiter for a lock sends nothing while it waits, and ends when its node closes",
          "[global]") {
  Trio trio(tcp_carried());
  const Cell cell = trio.cell(2);
  hold_lock(trio.three, cell);
  const auto sent = [&] {
    detail::NodeCore& core = detail::Handles::of(trio.node);
    const detail::Reactor::Lock lock(core.reactor());
    return static_cast<gl::detail::MemberLinks*>(core.engine().services().begin()->second)
        ->protocol()
        .session(2)
        .submitted();
  };
  const std::uint64_t before = sent();
  CHECK(error_of([&] { std::ignore = trio.h.lock(cell, 1, {.timeout = 200ms}); }) ==
        errc::timed_out);
  CHECK(sent() - before == 2);  // The request, and its withdrawal.

  auto waiter = std::async([&] { return error_of([&] { std::ignore = trio.h.lock(cell); }); });
  REQUIRE(eventually([&] { return sent() - before == 3; }));
  REQUIRE(outcome(trio.node.close()) == ok);
  CHECK(waiter.get() == errc::closed);
  CHECK(error_of([&] { trio.h.read(cell); }) == errc::closed);
}

}  // namespace
}  // namespace farpoint::test
