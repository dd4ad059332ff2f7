// Nodes over each store that processes can share, with its real server.

#include <filesystem>
#include <list>

#include "membership/hosts.hpp"
#include "membership/keys.hpp"
#include "membership/listing.hpp"
#include "membership/member.hpp"
#include "membership/remote_node.hpp"
#include "support/servers.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

// Each kind of store has its own test, so that a missing server affects only that test.
#define STORE_TEST(name, function)                  \
  TEST_CASE(name " (file)") { function("file"); }   \
  TEST_CASE(name " (http)") { function("http"); }   \
  TEST_CASE(name " (redis)") { function("redis"); } \
  TEST_CASE(name " (etcd)") { function("etcd"); }

NodeOptions leased(const std::string& url, const std::string& name, Duration lease) {
  NodeOptions options = on_loopback(url, name);
  options.lease = lease;
  return options;
}

std::size_t segments_of(Store& store, const std::string& node) {
  for (const auto& listed : detail::await_job(store, 0, {}).nodes) {
    if (listed.info.peer.name == node) return listed.segments.size();
  }
  return 0;
}

void expiry(const std::string& kind) {
  const StoreHost host(kind);
  const auto store = open_store(host.url());
  const Node watcher(on_loopback(host.url(), "watcher"));
  RemoteNode killed(leased(host.url(), "killed", 500ms));
  RemoteNode stopped(leased(host.url(), "stopped", 500ms));
  killed.start();
  REQUIRE(next_event(watcher) == "joined killed");
  stopped.start();
  REQUIRE(next_event(watcher) == "joined stopped");
  killed.kill();
  stopped.stop();
  CHECK(next_event(watcher) == "lost killed");
  REQUIRE(eventually([&] {
    return !has_node(*store, "stopped") && store->list(detail::keys::segments).entries.empty();
  }));
  CHECK(names_of(watcher.peers()) == Strings{"stopped"});

  const Node successor(on_loopback(host.url(), "stopped"));
  CHECK(next_event(watcher) == "joined stopped");
  const Segment kv = successor.allocate("kv", 4096);
  kv.publish().wait();
  stopped.resume();
  stopped.ask("allocate another");  // It goes to the store, and finds its lease ended.
  stopped.finish();
  CHECK(next_event(watcher) == "left stopped");
  const detail::JobListing job = detail::await_job(*store, 0, {});
  REQUIRE(job.nodes.size() == 2);
  CHECK(job.nodes[0].info.peer.incarnation == successor.self().incarnation);
  REQUIRE(job.nodes[0].segments.size() == 1);
  CHECK(job.nodes[0].segments[0].length == 4096);
}

void outage(const std::string& kind) {
  StoreHost host(kind);
  const Duration lease = scaled(2s);
  RemoteNode owner(leased(host.url(), "owner", lease));
  owner.start();
  REQUIRE(owner.ask("allocate second") == "ok");
  NodeOptions options = leased(host.url(), "client", lease);
  options.transports = "tcp";
  const Node client(options);
  REQUIRE(next_event(client) == "joined owner");
  const Endpoint endpoint = client.connect("owner").wait();
  const RemoteSegment kv = endpoint.open("kv").wait();
  auto barrier = client.barrier("across", 2);
  REQUIRE(await_arrivals(*open_store(host.url()), "across", 1));

  std::atomic<unsigned> transfers = 0;
  std::jthread traffic([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ROLE_CHECK(!error_of([&] { ROLE_CHECK(round_trip(endpoint, kv, ++transfers)); }));
    }
  });
  REQUIRE(eventually([&] { return transfers > 1; }));
  host.kill();
  const unsigned before = transfers;
  CHECK(eventually([&] { return transfers > before + 2; }));
  traffic = {};
  REQUIRE(owner.ask("allocate third") == "ok");
  for (const char* name : {"second", "third"}) {
    CHECK(round_trip(endpoint, endpoint.open(name).wait(), 1));
  }

  host.restart();
  const auto store = open_store(host.url());
  CHECK(eventually([&] { return segments_of(*store, "owner") == 3 && has_node(*store, "client"); },
                   2s));  // One lease, which `eventually` scales likewise.
  CHECK(owner.ask("barrier across 2") == "ok");
  barrier.wait();
  owner.finish();
  CHECK(next_event(client) == "left owner");  // The outage did not get it reported as lost.
}

void race(const std::string& kind) {
  const StoreHost host(kind);
  const Node bystander(on_loopback(host.url("job2"), "prize"));
  std::list<RemoteNode> racers;
  for (int i = 0; i < 16; ++i) racers.emplace_back(on_loopback(host.url("job"), "prize"));
  for (const char* holder : {"none", "dead"}) {
    INFO("the holder: " << holder);
    for (RemoteNode& racer : racers) racer.send("start");
    std::vector<RemoteNode*> winners;
    for (RemoteNode& racer : racers) {
      const std::string answer = racer.receive();
      if (answer == "ok") {
        winners.push_back(&racer);
      } else {
        CHECK_THAT(answer, contains(describe(errc::name_taken)));
      }
    }
    REQUIRE(winners.size() == 1);
    CHECK(bystander.peers().empty());
    racers.remove_if([&](const RemoteNode& racer) { return &racer == winners[0]; });  // Kills it.
  }
}

void odd_names(const std::string& kind) {
  const StoreHost host(kind);
  const std::vector<std::pair<std::string, std::string>> names{
      {"a/b", "c"},
      {"a", "b/c"},
      {"../../job2/x", "../.."},
      {"*", "[a-z]?\\{x}"},
      {" é漢\r\n\"%2f#&", std::string("nul\0l", 5)},
      {std::string(255, '/'), std::string(255, '.')}};
  std::vector<Segment> segments;
  segments.reserve(names.size());
  for (const auto& [node, segment] : names) {
    const Node owner(on_loopback(host.url(), node));
    segments.push_back(owner.allocate(segment, segments.size() + 1));
    segments.back().publish().wait();
    owner.barrier(segment, 1).wait();
  }
  const Node client(on_loopback(host.url(), "client"));
  CHECK(client.peers().size() == names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    CHECK(segments_of(*open_store(host.url()), names[i].first) == 1);
    CHECK(client.connect(names[i].first).wait().open(names[i].second).wait().size() == i + 1);
  }
  CHECK(open_store(host.url("job2"))->list("").entries.empty());
  if (kind != "file") return;
  const std::filesystem::path job = host.url().substr(std::string_view("file://").size());
  const std::filesystem::directory_iterator jobs(job.parent_path());
  CHECK(std::distance(begin(jobs), end(jobs)) == 2);
}

void transfer_between(const TwoHosts& hosts, const std::string& url, bool serve) {
  NodeOptions options = on_loopback(url, "owner");
  options.devices = "eth0";
  options.serve = serve;
  RemoteNode owner(options, hosts.on_left());
  options.name = "client";
  options.serve = false;
  RemoteNode client(options, hosts.right.prefix());
  owner.start();
  client.start();
  CHECK(client.ask("transfer owner") == "tcp");
  CHECK(owner.ask("transfer client") == "tcp");
  client.finish();
  owner.finish();
}

void two_hosts(Family family) {
  const TwoHosts hosts(family);
  for (const char* kind : {"file", "http", "redis", "etcd"}) {
    INFO(kind);
    const StoreHost host(kind, {.address = hosts.left_address,
                                .prefix = hosts.left.prefix(),
                                .password = std::string_view(kind) == "etcd" ? "" : "secret"});
    transfer_between(hosts, host.url(), false);
  }
}

}  // namespace

STORE_TEST("records expire, watchers hear of it, and a successor's records are safe", expiry)
STORE_TEST("transfers outlive the store, and nodes republish when it is back empty", outage)
STORE_TEST("one of 16 racers wins a name, whatever other jobs do", race)
STORE_TEST("odd names stay apart, and inside their job", odd_names)

TEST_CASE("nodes in two network namespaces move data over IPv4, with each store") {
  two_hosts(Family::ipv4);
}

TEST_CASE("nodes in two network namespaces move data over IPv6 alone, with each store") {
  two_hosts(Family::ipv6);
}

TEST_CASE("a job needs nothing but a node that serves its store, which may start last") {
  require_store("http");
  const std::string url = "http://127.0.0.1:" + std::to_string(free_port()) + "/job";
  NodeOptions options = on_loopback(url, "server");
  options.timeout = 100ms;
  CHECK(error_of([&] { const Node alone(options); }) == errc::unreachable);

  options.serve = true;
  RemoteNode server(options);
  RemoteNode client(on_loopback(url, "client"));
  client.send("start");
  REQUIRE_FALSE(eventually([&] { return client.ready(); }, 100ms));
  server.start();
  client.expect("ok");
  CHECK(client.ask("transfer server") == "shm");

  // The server must keep running until the client has read the last barrier's outcome.
  client.send("barrier end 2");
  REQUIRE(await_arrivals(*open_store(url), "end", 1));
  client.stop();
  CHECK(server.ask("barrier end 2") == "ok");
  server.close();
  REQUIRE(eventually([&] { return !has_node(*open_store(url), "server"); }));
  client.resume();
  CHECK(client.receive() == "ok");
  CHECK(server.wait() == 0);
  client.finish();
}

TEST_CASE("nobody notices when the leader of three etcd members is killed") {
  StoreHost cluster("etcd", {.members = 3});
  const Node node(leased(cluster.url(), "node", 10s));
  RemoteNode other(leased(cluster.url(), "other", 10s));
  other.start();
  REQUIRE(next_event(node) == "joined other");
  auto barrier = node.barrier("across", 2);
  cluster.process(cluster.leader()).kill();

  const Node late(on_loopback(cluster.url(), "late"));
  CHECK(next_event(node) == "joined late");
  CHECK(names_of(late.peers()) == Strings{"node", "other"});
  const Endpoint endpoint = late.connect("other").wait();
  CHECK(round_trip(endpoint, endpoint.open("kv").wait(), 1));
  CHECK(other.ask("barrier across 2") == "ok");
  barrier.wait();
}

TEST_CASE("a store that hangs holds up no look-up, barrier deadline or destructor") {
  StoreHost host("redis");
  const Duration hang = scaled(60s);
  const auto store = open_store(host.url(), {.timeout = hang});
  std::optional<Member> member(std::in_place, store, "a");
  host.process().stop();
  const Deadline start = Clock::now();
  member->enter("step", 2, 100ms);
  CHECK_FALSE(member->find_segment("a", "kv"));
  CHECK_THAT(member->barrier_result(), contains(describe(errc::timed_out)));
  member.reset();
  CHECK(Clock::now() - start < hang / 2);

  host.process().resume();
  CHECK(eventually([&] { return store.use_count() == 1; }));  // The stuck threads clean up.
  CHECK_FALSE(has_node(*store, "a"));
}

}  // namespace farpoint::test
