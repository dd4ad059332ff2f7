#include <atomic>
#include <random>

#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

/// The owner is in this process, and its segment has the variant's backing.
struct GrantOwner : Job {
  GrantOwner(const Variant& chosen, std::size_t size)
      : Job(chosen),
        pages(size),
        node(options("owner")),
        data(chosen.backing == Backing::heap
                 ? node.expose("data", pages.bytes(), {.keep_alive = pages.keep_alive()})
                 : node.allocate("data", size)) {}

  /// Starts a process that has the segment open.
  std::unique_ptr<NodeProcess> user(const std::string& name) const {
    auto process = variant.family == "self" ? std::make_unique<NodeProcess>(node)
                                            : std::make_unique<NodeProcess>(options(name));
    process->open("owner");
    return process;
  }

  Pages pages;
  Node node;
  Segment data;
};

std::error_code put_under(NodeProcess& user, std::uint64_t grant, std::size_t offset,
                          std::size_t size) {
  return user.run(
      [](ProcessState& state, std::uint64_t id, std::size_t at, std::size_t length) {
        const Bytes block = pattern(length, at);
        return outcome(state.ep.put(block, state.remote.at(at), {.grant = id}));
      },
      grant, offset, size);
}

VARIANT_TEST("a grant counts whole puts and gets from any peers", "[node][verbs]",
             .feature = "grants") {
  const GrantOwner owner(variant, 4 * MiB);
  const auto first = owner.user("first");
  const auto second = owner.user("second");
  const Grant grant = owner.data.grant();
  const Grant other = owner.data.grant();
  Request<> three = grant.landed(3);
  Request<> five = grant.landed(5);

  REQUIRE(put_under(*first, grant.id(), 0, 8) == ok);
  REQUIRE(put_under(*second, other.id(), 8, 8) == ok);
  REQUIRE(put_under(*second, grant.id(), 64, 0) == ok);
  REQUIRE(outcome(grant.landed(2)) == ok);
  CHECK(put_under(*first, grant.id(), 4 * MiB, 8) == errc::out_of_bounds);
  CHECK_FALSE(three.done());
  auto put = std::async([&] { return put_under(*second, grant.id(), MiB, 3 * MiB); });
  REQUIRE(outcome(three) == ok);
  CHECK(has_pattern(owner.data.bytes().subspan(MiB), MiB));
  REQUIRE(put.get() == ok);

  // A peer that leaves right after its transfer still has it counted.
  CHECK(first->run(
      [](ProcessState& state, std::uint64_t id) {
        Bytes block(MiB);
        result(state.ep.get(block, state.remote.at(MiB), {.grant = id}));
        state.ep = {};
        state.remote = {};
        state.node.reset();
        return has_pattern(block, MiB);
      },
      grant.id()));
  REQUIRE(outcome(grant.landed(4)) == ok);
  CHECK(grant.count() == 4);
  CHECK(mentions(failure(grant.landed(5, {.timeout = 20ms})), "4 of 5 transfers"));
  REQUIRE(outcome(grant.revoke()) == ok);
  CHECK(outcome(five) == errc::withdrawn);
  CHECK(outcome(grant.landed(4)) == ok);
  CHECK(outcome(other.landed(1)) == ok);
}

VARIANT_TEST("a transfer under a revoked grant fails, and harms no other", "[node][verbs]",
             .feature = "grants") {
  const GrantOwner owner(variant, 4096);
  const auto user = owner.user("user");
  const Grant used = owner.data.grant();
  const Grant live = owner.data.grant();
  const std::uint64_t dropped = owner.data.grant().id();
  REQUIRE(put_under(*user, used.id(), 0, 8) == ok);
  REQUIRE(outcome(used.revoke()) == ok);
  std::ranges::fill(owner.data.bytes(), std::byte{});

  user->run(
      [](ProcessState& state, std::uint64_t revoked, std::uint64_t gone, std::uint64_t good) {
        Bytes block = pattern(2048, 1);
        const Endpoint& ep = state.ep;
        Request<> refused = ep.put(block, state.remote.at(0), {.notify = "no", .grant = revoked});
        ep.put(block, state.remote.at(0), {.grant = gone});
        Request<> read = ep.get(block, state.remote.at(0), {.grant = revoked});
        Request<> empty = ep.put(std::span(block).first(0), state.remote.at(0), {.grant = gone});
        result(ep.put(block, state.remote.at(2048), {.notify = "granted", .grant = good}));
        result(ep.put(block, state.remote.at(2048), {.notify = "plain"}));
        for (Request<>* each : {&refused, &read, &empty})
          ensure(outcome(*each) == errc::withdrawn, "a revoked grant gives withdrawn");
        ensure(outcome(ep.flush()) == errc::withdrawn, "the flush reports the dropped put");
        result(ep.flush());
      },
      used.id(), dropped, live.id());
  CHECK(result(owner.node.next_notification()).payload == "granted");
  CHECK(result(owner.node.next_notification()).payload == "plain");
  CHECK(same(owner.data.bytes().first(2048), Bytes(2048)));
  CHECK(has_pattern(owner.data.bytes().subspan(2048), 1));

  const Segment another = owner.node.allocate("another", 64);
  const Grant elsewhere = another.grant();
  CHECK(put_under(*user, elsewhere.id(), 0, 8) == errc::invalid_argument);
  CHECK(put_under(*user, elsewhere.id(), 0, 0) == errc::invalid_argument);
  CHECK(put_under(*user, elsewhere.id() + 1000, 0, 8) == errc::invalid_argument);
  CHECK(same(owner.data.bytes().first(8), Bytes(8)));

  Request<> of_dropped = owner.data.grant().landed(1);
  CHECK(outcome(of_dropped) == errc::withdrawn);
  Request<> never = live.landed(2);
  REQUIRE(outcome(owner.data.withdraw()) == ok);
  CHECK(outcome(never) == errc::withdrawn);
  CHECK(outcome(live.revoke()) == ok);
  CHECK(thrown([&] { std::ignore = owner.data.grant(); }).code() == errc::withdrawn);
}

constexpr std::size_t contested = 3 * MiB;

/// Puts or gets `contested` bytes under the grant until it is revoked, and between those puts a
/// block behind them without it. Returns whether no get that succeeded saw the memory's next use.
bool use_until_revoked(ProcessState& state, std::uint64_t grant, bool gets) {
  Bytes block(contested, std::byte{1});
  const Bytes beside = pattern(64 * KiB, grant);
  for (const Deadline end = deadline_after(scaled(hang_limit)); Clock::now() < end;) {
    Request<> transfer = gets ? state.ep.get(block, state.remote.at(0), {.grant = grant})
                              : state.ep.put(block, state.remote.at(0), {.grant = grant});
    result(state.ep.put(beside, state.remote.at(contested)));
    if (outcome(transfer) == errc::withdrawn) return true;
    result(transfer);
    if (std::memchr(block.data(), 2, block.size()) != nullptr) return false;
  }
  return false;
}

VARIANT_TEST("once a revoke has succeeded, no transfer under the grant touches the memory",
             "[node][verbs]", .feature = "grants", .except = "self") {
  const GrantOwner owner(variant, contested + 64 * KiB);
  const std::span<std::byte> pages = owner.data.bytes().first(contested);
  const Bytes reused(contested, std::byte{2});
  const auto user = owner.user("user");
  std::mt19937 random(1);
  for (int round = 0; round < (variant.emulated() ? 2 : 16); ++round) {
    CAPTURE(round);
    std::memset(pages.data(), 1, pages.size());
    const Grant grant = owner.data.grant();
    auto used = user->start([](ProcessState& state, std::uint64_t id,
                               bool gets) { return use_until_revoked(state, id, gets); },
                            grant.id(), round % 2 == 1);
    REQUIRE(outcome(grant.landed(1)) == ok);
    // This moves the revocation to any point of the next transfer.
    std::ignore = grant.landed(UINT64_MAX).wait_for(std::chrono::microseconds(random() % 1500));
    REQUIRE(outcome(grant.revoke()) == ok);
    std::memset(pages.data(), 2, pages.size());
    REQUIRE(used.get());
    REQUIRE(same(pages, reused));
    REQUIRE(has_pattern(owner.data.bytes().subspan(contested), grant.id()));
  }
}

VARIANT_TEST("a silent peer holds up only a grant that it uses on the mapped or direct path",
             "[node][verbs]", .feature = "grants", .except = "self,ud_v,ud_x") {
  const bool killed = GENERATE(false, true);
  const bool gets = GENERATE(false, true);
  CAPTURE(killed, gets);
  const GrantOwner owner(variant, contested + 64 * KiB);
  const std::span<std::byte> pages = owner.data.bytes().first(contested);
  const auto user = owner.user("user");
  const Grant grant = owner.data.grant();
  const Grant unused = owner.data.grant();
  auto used = user->start([](ProcessState& state, std::uint64_t id,
                             bool reads) { return use_until_revoked(state, id, reads); },
                          grant.id(), gets);
  REQUIRE(outcome(grant.landed(1)) == ok);
  user->stop();

  CHECK(unused.revoke().status() == ok);
  const bool carried = variant.path == Path::carried;
  if (carried) {
    CHECK(grant.revoke().status() == ok);
    std::memset(pages.data(), 2, pages.size());
  } else {
    const Error error = failure(grant.revoke({.timeout = 30ms}));
    CHECK(error.code() == errc::timed_out);
    CHECK(mentions(error, "\"user\" did not let go"));
    // Ending its link here stops the peer only where a listener made the connection.
    if (!variant.family.starts_with("rc") && variant.family != "tcp" && killed && !gets) {
      std::ignore = outcome(owner.node.disconnect("user", {.timeout = 30ms}));
      CHECK(outcome(grant.revoke({.timeout = 30ms})) == errc::timed_out);
      user->kill();
      used.wait();
      CHECK(outcome(grant.revoke()) == ok);
      return;
    }
  }
  killed ? user->kill() : user->resume();
  REQUIRE(outcome(grant.revoke()) == ok);
  if (!carried) std::memset(pages.data(), 2, pages.size());
  if (killed) {
    used.wait();
    REQUIRE(outcome(owner.node.disconnect("user")) == ok);
  } else {
    CHECK(used.get());
  }
  CHECK(same(pages, Bytes(contested, std::byte{2})));
}

TEST_CASE("a stopped owner fails only the mapped transfer that waits for its grant", "[node]") {
  Pair pair(shm_mapped());
  const std::uint64_t id = pair.owner.run([](ProcessState& state) {
    const auto grant = std::make_shared<Grant>(state.segments.at("data").grant());
    state.kept = grant;
    return grant->id();
  });
  const Bytes block = pattern(64, 1);
  pair.owner.stop();
  CHECK(mentions(failure(pair.ep.put(block, pair.data.at(0), {.timeout = 30ms, .grant = id})),
                 "has not confirmed the grant"));
  CHECK(outcome(pair.ep.put(block, pair.data.at(0))) == ok);
  pair.owner.resume();
  CHECK(outcome(pair.ep.put(block, pair.data.at(0), {.grant = id})) == ok);
}

TEST_CASE("threads make, use and revoke grants at once", "[node][threads]") {
  const GrantOwner owner(GENERATE(shm_mapped(), tcp_carried()), 4 * 4096);
  const Endpoint ep = result(Node(owner.options("user")).connect("owner"));
  std::atomic<int> landed = 0;
  in_parallel(4, [&](std::size_t thread) {
    const Bytes block = pattern(4096, thread);
    for (int i = 0; i < 40; ++i) {
      const Grant grant = owner.data.grant();
      const RemoteSegment remote = result(ep.open("data"));
      Request<> put = ep.put(block, remote.at(thread * 4096), {.grant = grant.id()});
      if (i % 2 == 0) result(grant.landed(1));
      if (i % 4 != 3) result(grant.revoke());
      const std::error_code code = outcome(put);
      ensure(code == ok || (i % 4 == 1 && code == errc::withdrawn), "only a revocation fails it");
      landed += code == ok ? 1 : 0;
    }
  });
  CHECK(landed >= 120);
}

}  // namespace
}  // namespace farpoint::test
