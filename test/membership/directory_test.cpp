// Names, publishing and look-ups.

#include <sys/wait.h>

#include <list>

#include "membership/keys.hpp"
#include "membership/listing.hpp"
#include "membership/member.hpp"
#include "membership/records.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;
using namespace detail;

const Strings own_pids{"unshare", "--pid", "--fork", "--kill-child"};

/// The answers of one `find_node`: an incarnation, "none", or a failure.
struct LookupResults : Inbox<std::string> {
  auto callback() {
    return [this](const std::optional<NodeInfo>& node, const Failure& failure) {
      if (node) {
        push(std::to_string(node->peer.incarnation));
      } else {
        push(failure ? describe(failure) : "none");
      }
    };
  }
};

bool lists_no_node(const std::string& url) {
  return eventually([&] { return await_job(*open_store(url), 0, {}).nodes.empty(); });
}

}  // namespace

TEST_CASE("a live holder keeps its name, stopped too, and a dead one loses it at once") {
  const bool shares_pids = GENERATE(true, false);
  if (!shares_pids && run({"unshare", "--pid", "--fork", "true"}).status != 0) {
    skip("PID namespaces are not permitted");
  }
  const TempDir dir;
  Remote holder(dir.url(), "a", {.prefix = shares_pids ? Strings{} : own_pids});
  const auto claim = [&] { const Member member(dir.url(), "a"); };
  CHECK(error_of(claim) == errc::name_taken);
  holder.stop();
  CHECK_THAT(message_of(claim), contains("\"a\" in " + dir.url()) && contains("end that node"));
  holder.kill();
  if (!shares_pids) REQUIRE(lists_no_node(dir.url()));  // `kill` waited only for unshare.
  REQUIRE(has_node(*open_store(dir.url()), "a"));
  CHECK_FALSE(error_of(claim));
}

TEST_CASE("a zombie, and another process with the holder's pid, are dead") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  Remote holder(dir.url(), "a");
  Presence presence = decode_node(store->list(keys::nodes).entries.at(0)).presence;
  presence.place.network_namespace = 0;  // Leaves the pid as the only evidence.
  REQUIRE(probe_on_this_host(presence, current_place()) == Liveness::alive);

  Presence earlier = presence;
  --earlier.start_time;
  CHECK(probe_on_this_host(earlier, current_place()) == Liveness::dead);

  holder.signal(SIGKILL);
  siginfo_t status{};
  REQUIRE(waitid(P_PID, static_cast<id_t>(holder.pid()), &status, WEXITED | WNOWAIT) == 0);
  CHECK(probe_on_this_host(presence, current_place()) == Liveness::dead);
}

TEST_CASE("a holder that cannot be probed is waited out, within the timeout") {
  const auto store = open_store("mem://silent holder");
  NodeRecord silent{.info = node_info("a"), .presence = {}, .lease = 60s};
  silent.presence.incarnation = silent.info.peer.incarnation;
  const Store::Lease lease = store->grant(60s);
  const auto revision = store->put_if_absent(keys::node("a"), encode_node(silent), lease);
  CHECK_THAT(message_of([&] { const Member member(store, "a", {.timeout = 50ms}); }),
             contains("does not answer"));

  REQUIRE(store->replace(keys::node("a"), encode_node(silent), store->grant(scaled(200ms)),
                         revision.value_or(0)));
  CHECK_FALSE(error_of([&] { const Member member(store, "a"); }));
}

TEST_CASE("an old incarnation never erases or overwrites its successor") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  Remote old(dir.url(), "a", {.lease = 300ms});
  REQUIRE(old.ask("publish kv 1") == "ok");
  old.stop();
  REQUIRE(eventually([&] { return !has_node(*store, "a"); }));
  Member successor(store, "a");
  REQUIRE(successor.publish("kv", 2) == "ok");
  const auto revisions = [&] {
    return std::pair(store->list(keys::node("a")).entries.at(0).revision,
                     store->list(keys::segments).entries.at(0).revision);
  };
  const auto before = revisions();

  old.resume();
  CHECK_THAT(old.ask("publish kv 3"), contains(describe(errc::name_taken)));
  CHECK_THAT(old.ask("retract kv"), contains(describe(errc::name_taken)));
  old.finish();
  CHECK(revisions() == before);
}

TEST_CASE("a dead holder's segment records do not block its successor's") {
  const TempDir dir;
  Remote old(dir.url(), "a");
  REQUIRE(old.ask("publish kv 1") == "ok");
  REQUIRE(old.ask("publish stale 1") == "ok");
  old.kill();
  Member successor(dir.url(), "a");
  REQUIRE(successor.publish("kv", 2) == "ok");
  const JobListing job = await_job(*open_store(dir.url()), 0, {});
  REQUIRE(job.nodes.at(0).segments.size() == 1);
  CHECK(job.nodes[0].segments[0].length == 2);
}

TEST_CASE("publishing, replacing and retracting take effect in order", "[threads]") {
  Member owner("mem://order", "owner");
  Member reader("mem://order", "reader");
  for (std::uint64_t length = 1; length <= 100; ++length) {
    owner->retract("kv", nullptr);
    owner->publish(owner.segment("kv", length), nullptr);
  }
  REQUIRE(owner.publish("last") == "ok");
  CHECK(reader.find_segment("owner", "kv").value_or(SegmentInfo{}).length == 100);
  REQUIRE(owner.retract("kv") == "ok");
  CHECK_FALSE(reader.find_segment("owner", "kv"));
}

TEST_CASE("a look-up follows a node that comes, changes, goes and is damaged", "[threads]") {
  const auto store = open_store("mem://follow");
  LookupResults seen;
  Member seeker(store, "seeker");
  seeker->find_node("a", seen.callback());
  CHECK(seen.pop() == "none");
  {
    Member a(store, "a");
    CHECK(seen.pop() == std::to_string(a.incarnation()));
    NodeInfo changed = node_info("a");
    changed.peer.incarnation = a.incarnation();
    a->republish(changed);
    CHECK(seen.pop() == std::to_string(a.incarnation()));
  }
  CHECK(seen.pop() == "none");
  REQUIRE(store->put_if_absent(keys::node("a"), "junk", store->grant(60s)));
  CHECK_THAT(seen.pop(), contains(describe(errc::bad_record)));
}

TEST_CASE("a request to dial is reported at each renewal, until its last ticket is forgotten") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  Member hidden(store, "hidden", {.lease = 300ms});
  Member caller(store, "caller");
  const auto requests = [&] { return store->list(keys::requests(hidden.incarnation())).entries; };
  REQUIRE(store->put_if_absent(keys::request(hidden.incarnation(), 1), "junk", store->grant(60s)));
  const auto first = caller->ask_to_dial(hidden.incarnation());
  const auto second = caller->ask_to_dial(hidden.incarnation());
  for (int i = 0; i < 2; ++i) CHECK(hidden.next_caller().peer.incarnation == caller.incarnation());

  caller->forget(first);
  REQUIRE(caller.publish("written after it") == "ok");
  CHECK(requests().size() == 2);
  caller->forget(second);
  CHECK(eventually([&] { return requests().size() == 1; }));
}

TEST_CASE("the request of a killed node does not get its successor dialled") {
  const auto store = open_store("mem://stale request");
  Member hidden(store, "hidden", {.lease = 300ms});
  const Member successor(store, "restarted");
  const PeerRequest stale{PeerRequest::Wants::dial, "restarted", 1, hidden.incarnation()};
  REQUIRE(store->put_if_absent(keys::request(stale.target, 1), encode_request(stale),
                               store->grant(60s)));
  Member caller(store, "caller");
  caller->ask_to_dial(hidden.incarnation());
  for (int i = 0; i < 2; ++i) CHECK(hidden.next_caller().peer.name == "caller");
}

TEST_CASE("a listing reports damaged records and leaves out the dead") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  Member b(store, "b");
  Member a(store, "aa");
  const Member broken(store, "broken");
  Remote(dir.url(), "dead").kill();
  for (const char* name : {"z", "yy", "bad"}) REQUIRE(a.publish(name) == "ok");
  damage(*store, keys::node("broken"));
  damage(*store, keys::segment("aa", "bad"));

  const JobListing job = await_job(*store, 0, {});
  REQUIRE(job.nodes.size() == 2);
  CHECK(job.nodes[0].info.peer.name == "aa");
  REQUIRE(job.nodes[0].segments.size() == 2);
  CHECK(job.nodes[0].segments[0].name == "yy");
  REQUIRE(job.damaged.size() == 2);
  CHECK(job.damaged[0].key == keys::node("broken"));
  CHECK(error_of([&] { b.find_segment("aa", "bad"); }) == errc::bad_record);
}

TEST_CASE("a node's requests do not grow with its job", "[threads]") {
  const int size = GENERATE(10, 100);
  const auto store = open_store("mem://constant" + std::to_string(size));
  std::list<Member> others;
  for (int i = 0; i < size; ++i) others.emplace_back(store, std::to_string(i));
  StoreWork work;
  {
    LookupResults seen;
    Member member(counting(store, work), "counted", {.lease = 1h});
    for (int i = 0; i < 10; ++i) member->find_node(std::to_string(i), seen.callback());
    auto other = others.begin();
    for (int i = 0; i < 10; ++i) REQUIRE(seen.pop() == std::to_string(other++->incarnation()));
  }
  CHECK(work.calls == 2 + 10 + 3);  // To join, to look, and to leave.
}

TEST_CASE("10,000 segments cost one request each", "[threads]") {
  const auto store = open_store("mem://many segments");
  StoreWork work;
  Member owner(counting(store, work), "owner", {.lease = 1h});
  work.calls = 0;
  for (int i = 1; i < 10'000; ++i) owner->publish(owner.segment(std::to_string(i)), nullptr);
  REQUIRE(owner.publish("last") == "ok");
  CHECK(work.calls == 10'000);
  CHECK(store->list(keys::segments).entries.size() == 10'000);
}

TEST_CASE("200 look-ups of absent nodes share a few threads, which then end", "[threads]") {
  constexpr std::size_t count = 200;
  const auto store = open_store("mem://many look-ups");
  std::vector<LookupResults> seen(count);
  Member seeker(store, "seeker");
  const std::size_t threads = thread_count();
  std::vector<Directory::Ticket> tickets(count);
  for (std::size_t i = 0; i < count; ++i) {
    tickets[i] = seeker->find_node(std::to_string(i), seen[i].callback());
  }
  for (LookupResults& answers : seen) REQUIRE(answers.pop() == "none");
  CHECK(thread_count() <= threads + 12);
  {
    std::list<Member> members;
    for (std::size_t i = 0; i < count; ++i) members.emplace_back(store, std::to_string(i));
    std::size_t i = 0;
    for (const Member& member : members) {
      REQUIRE(seen[i].pop() == std::to_string(member.incarnation()));
      seeker->forget(tickets[i++]);
    }
  }
  CHECK(eventually([&] { return thread_count() <= threads + 2; }));
}

TEST_CASE("a directory may be destroyed by its own callback", "[threads]") {
  const auto store = open_store("mem://from a callback");
  const auto destroyed = std::make_shared<Inbox<bool>>();
  auto member = std::make_unique<Member>(store, "a");
  Inbox<bool> returned;
  (*member)->find_node("a", [&, destroyed](const auto&, const auto&) {
    returned.pop();
    member.reset();
    destroyed->push(true);
  });
  returned.push(true);
  destroyed->pop();
  CHECK_FALSE(has_node(*store, "a"));
}

}  // namespace farpoint::test
