// Peer events and barriers.

#include <list>
#include <set>

#include "membership/keys.hpp"
#include "membership/member.hpp"
#include "membership/records.hpp"
#include "support/test.hpp"

namespace farpoint::test {

using namespace std::chrono_literals;

TEST_CASE("a watcher hears once of each node that joins, leaves or is lost") {
  const TempDir dir;
  Remote early(dir.url(), "early");
  Remote(dir.url(), "long dead").kill();
  Remote(dir.url(), "long gone").finish();
  Member watcher(dir.url(), "watcher");
  watcher->watch_peers();
  CHECK(watcher.next_event() == "joined early");

  early.finish();
  CHECK(watcher.next_event() == "left early");

  Remote suspected(dir.url(), "suspected");
  CHECK(watcher.next_event() == "joined suspected");
  watcher->suspect(suspected.incarnation(), detail::Suspicion::connection_ended);
  CHECK(watcher.peers() == Strings{"suspected"});
  suspected.kill();
  watcher->suspect(suspected.incarnation(), detail::Suspicion::unanswered);
  CHECK(watcher.next_event() == "lost suspected");

  Remote expiring(dir.url(), "expiring", {.lease = 300ms});
  CHECK(watcher.next_event() == "joined expiring");
  expiring.kill();
  CHECK(watcher.next_event() == "lost expiring");

  Remote first(dir.url(), "restarted");
  CHECK(watcher.next_event() == "joined restarted");
  first.kill();
  const Remote second(dir.url(), "restarted");
  CHECK(watcher.next_event() == "lost restarted");
  CHECK(watcher.next_event() == "joined restarted");
}

TEST_CASE("nodes that come and go at once under one name all join and leave", "[threads]") {
  const auto store = open_store("mem://brief");
  const Member first(store, "first");
  Member watcher(store, "watcher");
  watcher->watch_peers();
  REQUIRE(watcher.next_event() == "joined first");
  for (int i = 0; i < 50; ++i) const Member brief(store, "brief");
  std::multiset<std::string> events;
  for (int i = 0; i < 100; ++i) {
    events.insert(watcher.next_event());
    REQUIRE(events.count("left brief") <= events.count("joined brief"));
  }
  CHECK(events.count("left brief") == 50);
}

TEST_CASE("a lease that ran out is not a death") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  Member watcher(store, "watcher");
  Remote slow(dir.url(), "slow", {.lease = 300ms});
  REQUIRE(slow.ask("publish kv 7") == "ok");
  watcher->watch_peers();
  REQUIRE(watcher.next_event() == "joined slow");
  slow.stop();
  REQUIRE(eventually([&] { return !has_node(*store, "slow"); }));
  CHECK(watcher.peers() == Strings{"slow"});

  SECTION("it resumes and republishes") {
    slow.resume();
    CHECK(eventually([&] { return watcher.find_segment("slow", "kv").has_value(); }));
    slow.finish();
    CHECK(watcher.next_event() == "left slow");
  }
  SECTION("it dies later") {
    slow.kill();
    CHECK(watcher.next_event() == "lost slow");
  }
}

TEST_CASE("a barrier holds everyone back, round after round under one name", "[threads]") {
  constexpr int rounds = 100;
  constexpr int size = 4;
  const TempDir dir;
  const auto store = open_store(GENERATE(true, false) ? "mem://rounds" : dir.url());
  std::atomic<int> entered = 0;
  {
    std::vector<std::jthread> threads(size);
    for (int rank = 0; rank < size; ++rank) {
      threads[rank] = std::jthread([&, rank] {
        Member member(store, std::to_string(rank));
        for (int round = 1; round <= rounds; ++round) {
          ++entered;
          const bool passed = member.barrier("step", size) == "ok";
          ROLE_CHECK(passed && entered >= round * size);
          if (!passed) return;
        }
      });
    }
  }
  CHECK(entered == rounds * size);
  CHECK(store->list(detail::keys::barrier("step")).entries.size() < rounds / 4);
}

TEST_CASE("a member that wakes after the others have passed and vanished passes too") {
  const TempDir dir;
  Remote slow(dir.url(), "slow");
  slow.send("barrier end 3");
  REQUIRE(await_arrivals(*open_store(dir.url()), "end", 1));
  slow.stop();
  Remote killed(dir.url(), "vanishing");
  Remote leaving(dir.url(), "leaving");
  killed.send("barrier-and-vanish end 3");
  CHECK(leaving.ask("barrier end 3") == "ok");
  leaving.finish();
  CHECK(killed.wait() == 128 + SIGKILL);
  slow.resume();
  CHECK(slow.receive() == "ok");
}

TEST_CASE("the arrivals of a killed job neither count nor fail a barrier") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  const std::string earlier_count = GENERATE("3", "5");
  Remote old_a(dir.url(), "a");
  Remote old_x(dir.url(), "x");
  old_a.send("barrier start " + earlier_count);
  old_x.send("barrier start " + earlier_count);
  REQUIRE(await_arrivals(*store, "start", 2));
  old_a.stop();  // Otherwise it would see the other die, and end the round.
  old_x.kill();
  old_a.kill();

  Member a(store, "a");
  CHECK(times_out_with("1 of 3", [&] { return a.barrier("start", 3, 200ms); }));
  Member b(store, "b");
  Member c(store, "c");
  a.enter("start", 3);
  b.enter("start", 3);
  CHECK(c.barrier("start", 3) == "ok");
  CHECK(a.barrier_result() == "ok");
  CHECK(b.barrier_result() == "ok");
}

TEST_CASE("a barrier fails when a node is lost, arrived or not, and the survivors regroup") {
  const bool arrives = GENERATE(true, false);
  const TempDir dir;
  const auto store = open_store(dir.url());
  Member a(store, "a");
  Member b(store, "b");
  Remote victim(dir.url(), "victim");
  a.enter("step", 4);
  b.enter("step", 4);
  if (arrives) victim.send("barrier step 4");
  REQUIRE(await_arrivals(*store, "step", arrives ? 3 : 2));
  victim.kill();
  for (Member* member : {&a, &b}) {
    CHECK_THAT(member->barrier_result(), contains(describe(errc::peer_lost)) && contains("victim"));
  }
  a.enter("step", 2);
  CHECK(b.barrier("step", 2) == "ok");
  CHECK(a.barrier_result() == "ok");
}

TEST_CASE("a loss between two barriers fails the second, and the third waits for the restart") {
  const std::string noticed = GENERATE("by the barrier", "earlier", "with no watch running");
  INFO("noticed " << noticed);
  const TempDir dir;
  Member a(dir.url(), "a");
  Remote victim(dir.url(), "victim");
  REQUIRE(a.peers() == Strings{"victim"});
  victim.send("barrier step 2");
  REQUIRE(a.barrier("step", 2) == "ok");
  if (noticed == "with no watch running") {
    REQUIRE(eventually([&] { return thread_count("fp-watch") == 0; }));
  }
  victim.kill();
  if (noticed != "by the barrier") REQUIRE(a.peers().empty());
  CHECK_THAT(a.barrier("step", 2), contains(describe(errc::peer_lost)) && contains("victim"));

  CHECK_THAT(a.barrier("step", 2, 100ms), contains(describe(errc::timed_out)));
  a.enter("step", 2);
  CHECK(Remote(dir.url(), "victim").ask("barrier step 2") == "ok");
  CHECK(a.barrier_result() == "ok");
}

TEST_CASE("the others go on when the member that counts a round is lost, or gives up") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  Remote counter(dir.url(), "counter");
  Member a(store, "a");
  Member b(store, "b");
  counter.send("barrier step 3");
  REQUIRE(await_arrivals(*store, "step", 1));
  SECTION("it is killed") {
    a.enter("step", 3);
    REQUIRE(await_arrivals(*store, "step", 2));
    counter.kill();
    CHECK_THAT(a.barrier_result(), contains(describe(errc::peer_lost)) && contains("counter"));
  }
  SECTION("its call is cancelled") {
    const auto ticket = a.enter("other", 2);
    REQUIRE(await_arrivals(*store, "other", 1));
    a->forget(ticket);
    REQUIRE(eventually(
        [&] { return !detail::decode_tally(store->get(detail::keys::round("other")).value()); }));
    b.enter("other", 2);
    CHECK(Member(store, "c").barrier("other", 2) == "ok");
    CHECK(b.barrier_result() == "ok");
  }
}

TEST_CASE("a node that leaves fails no barrier", "[threads]") {
  const auto store = open_store("mem://leaver");
  Member a(store, "a");
  {
    Member leaver(store, "leaver");
    a.enter("step", 3);
    leaver.enter("step", 3);
    REQUIRE(await_arrivals(*store, "step", 2));
  }
  Member b(store, "b");
  b.enter("step", 3);
  REQUIRE(await_arrivals(*store, "step", 2));
  CHECK(Member(store, "c").barrier("step", 3) == "ok");
  CHECK(a.barrier_result() == "ok");
}

TEST_CASE("a barrier that times out says how many arrived, and takes its arrival back") {
  const auto store = open_store("mem://late");
  Member a(store, "a");
  Member b(store, "b");
  const auto ticket = a.enter("step", 3);
  REQUIRE(await_arrivals(*store, "step", 1));
  std::string failure;
  CHECK(times_out_with("2 of 3", [&] { return failure = b.barrier("step", 3, 200ms); }));
  CHECK_THAT(failure, contains(describe(errc::timed_out)));
  CHECK(await_arrivals(*store, "step", 1));
  a->forget(ticket);
  CHECK(await_arrivals(*store, "step", 0));
}

TEST_CASE("each arrival gives a barrier its timeout anew", "[threads]") {
  constexpr std::size_t size = 8;
  const Duration timeout = scaled(800ms);
  const auto store = open_store("mem://trickle");
  std::list<Member> members;
  for (std::size_t i = 0; i < size; ++i) {
    if (i > 0) std::this_thread::sleep_for(timeout / 6);  // The pace is what is tested.
    members.emplace_back(store, std::to_string(i)).enter("step", size, timeout);
  }
  for (Member& member : members) CHECK(member.barrier_result() == "ok");
}

TEST_CASE("members that disagree on a barrier's count are both told", "[threads]") {
  Member a("mem://disagree", "a");
  Member b("mem://disagree", "b");
  a.enter("step", 2);
  b.enter("step", 3);
  for (Member* member : {&a, &b}) {
    CHECK_THAT(member->barrier_result(),
               contains(describe(errc::invalid_argument)) && contains("waits for"));
  }
  CHECK_THAT(a.barrier("step", 0), contains(describe(errc::invalid_argument)));
  CHECK_THAT(a.barrier("step", 1'000'000), contains(describe(errc::too_large)));
  CHECK(a.barrier("step", 1) == "ok");
}

TEST_CASE("one node's calls of one barrier take successive rounds", "[threads]") {
  Member a("mem://twice", "a");
  Member b("mem://twice", "b");
  a.enter("step", 2);
  a.enter("step", 2);
  for (int round = 0; round < 2; ++round) {
    CHECK(b.barrier("step", 2) == "ok");
    CHECK(a.barrier_result() == "ok");
  }
}

}  // namespace farpoint::test
