// What barriers and watchers ask of the store as a job grows.

#include <sys/resource.h>

#include <list>

#include "membership/keys.hpp"
#include "membership/member.hpp"
#include "support/servers.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

/// Members that share one client of the store. Their leases are never renewed within a test.
struct SimulatedJob {
  SimulatedJob(const std::string& url, std::size_t size)
      : store(open_store(url, {.timeout = scaled(default_timeout)})) {
    rlimit descriptors{};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
    for (std::size_t i = 0; i < size; ++i) {
      members.emplace_back(counting(store, work), std::to_string(i), MemberOptions{.lease = 1h});
    }
  }

  std::shared_ptr<Store> store;
  StoreWork work;
  std::list<Member> members;
};

}  // namespace

TEST_CASE("the store's work for a barrier is linear in its members") {
  const auto [kind, size] = GENERATE(table<std::string, std::size_t>(
      {{"mem", 1000}, {"file", 150}, {"http", 70}, {"redis", 70}, {"etcd", 70}}));
  CAPTURE(kind, size);
  const StoreHost host(kind);
  SimulatedJob job(host.url("linear"), size);
  job.work.calls = 0;
  const Deadline start = Clock::now();
  const std::size_t rounds = size < 1000 ? 2 : 1;
  for (std::size_t round = 0; round < rounds; ++round) {
    for (Member& member : job.members) member.enter("step", size, scaled(60s));
    const auto passed = std::ranges::count_if(
        job.members, [](Member& member) { return member.barrier_result() == "ok"; });
    REQUIRE(static_cast<std::size_t>(passed) == size);
  }
  // On a slow machine the members wait longer, and look at the round up to 350 times a second.
  const auto looks = static_cast<std::size_t>((Clock::now() - start) / 1ms * 350 / 1000);
  CHECK(job.work.calls <= 25 * size * rounds + 4 * looks);
  CHECK(job.work.records_read <= 15 * size * rounds + 2 * looks);
  CHECK(job.work.bytes_read <= 7000 * size * rounds + 1000 * looks);
}

TEST_CASE("a large barrier leaves its extra members for the next round") {
  constexpr std::size_t size = 70;
  SimulatedJob job("mem://extras", 2 * size);
  for (int pass = 0; pass < 2; ++pass) {
    auto member = job.members.begin();
    for (std::size_t i = 0; i < size + 10; ++i) member++->enter("step", size);
    // Only those that the first round left out remain, and they arrive again.
    REQUIRE(eventually(
        [&] { return std::ranges::count_if(job.members, &Member::has_barrier_result) == size; }));
    REQUIRE(await_arrivals(*job.store, "step", 10));
    CHECK(std::ranges::count_if(job.members, &Member::has_barrier_result) == size);
    while (member != job.members.end()) member++->enter("step", size);
    for (Member& each : job.members) REQUIRE(each.barrier_result() == "ok");
  }
}

// The members of so large a barrier do not read each other's incarnations.
TEST_CASE("a loss between two large barriers is told to those before and after the last counter") {
  const TempDir dir;
  Remote victim(dir.url(), "victim");  // It is older than the others, like one of a killed job.
  SimulatedJob job(dir.url(), 65);
  const std::size_t size = job.members.size() + 1;
  Member& counter = job.members.front();
  Member& early = *std::next(job.members.begin());
  Member& late = job.members.back();
  const auto pass_with = [&](Remote& remote) {
    counter.enter("step", size);
    REQUIRE(await_arrivals(*job.store, "step", 1));
    for (Member& member : job.members) {
      if (&member != &counter) member.enter("step", size);
    }
    REQUIRE(remote.ask(fmt::format("barrier step {}", size)) == "ok");
    for (Member& member : job.members) REQUIRE(member.barrier_result() == "ok");
    REQUIRE(await_arrivals(*job.store, "step", 0));
  };
  pass_with(victim);
  victim.kill();

  const auto names_victim =
      contains(describe(errc::peer_lost) + R"(barrier "step" failed: node "victim")");
  early.enter("step", size);
  REQUIRE(await_arrivals(*job.store, "step", 1));
  CHECK_THAT(counter.barrier("step", size), names_victim);
  CHECK_THAT(early.barrier_result(), names_victim);
  CHECK_THAT(late.barrier("step", size), names_victim);

  REQUIRE(await_arrivals(*job.store, "step", 0));
  Remote restarted(dir.url(), "victim");
  pass_with(restarted);
}

TEST_CASE("a watcher reads the record of a node that joins, and not the whole job again") {
  const std::string kind = GENERATE(from_range(store_kinds()));
  CAPTURE(kind);
  const StoreHost host(kind);
  constexpr std::size_t size = 40;
  const SimulatedJob job(host.url("watched"), size);
  StoreWork work;
  Member watcher(counting(job.store, work), "watcher", {.lease = 1h});
  watcher->watch_peers();
  for (std::size_t i = 0; i < size; ++i) watcher.next_event();

  work.records_read = 0;
  constexpr std::size_t visits = 10;
  for (std::size_t i = 0; i < visits; ++i) {
    std::optional<Member> visitor(std::in_place, job.store, "visitor");
    REQUIRE(watcher.next_event() == "joined visitor");
    visitor.reset();
    REQUIRE(watcher.next_event() == "left visitor");
  }
  // A file store may list twice, if a poll comes between a write and its entry in the journal.
  CHECK(work.records_read <= 3 * visits + 2 * (size + visits + 2));
}

}  // namespace farpoint::test
