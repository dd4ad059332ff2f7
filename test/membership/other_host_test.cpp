// Names, events and barriers between hosts, where a probe has only the network to go by.

#include <fstream>
#include <set>

#include "base/network.hpp"
#include "membership/hosts.hpp"
#include "membership/keys.hpp"
#include "membership/member.hpp"
#include "membership/probe.hpp"
#include "membership/records.hpp"
#include "membership/remote_node.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

/// A job on two hosts. Each member has its own PID namespace.
struct SplitJob {
  explicit SplitJob(Family family = Family::ipv4) : hosts(family) {}

  std::string left_port(std::uint16_t port) const {
    return format_host_port(hosts.left_address, port);
  }

  RemoteOptions left(std::uint16_t port = 7400, Duration lease = 60s) const {
    return {.lease = lease, .prefix = hosts.on_left(), .listen = left_port(port)};
  }

  RemoteOptions right() const { return {.prefix = hosts.on_right()}; }

  /// To a probe, a port at which nothing listens is the same as a firewall that rejects it.
  static RemoteOptions rejecting(RemoteOptions options, const std::string& host) {
    options.advertise = format_host_port(host, 9);
    return options;
  }

  /// Kills the last member on the left, and waits until its port has closed.
  void kill_left(Remote& member) const {
    member.kill();
    REQUIRE(eventually([&] { return hosts.left.run({"ss", "-Htln"}).empty(); }));
  }

  /// Returns the error of a member that claims the name, or "".
  std::string claim(const std::string& name, const RemoteOptions& options) const {
    return message_of([&] { Remote(url, name, options).finish(); });
  }

  /// Starts the process of a whole Node, with those environment variables.
  RemoteNode node(const std::string& name, Strings prefix, const Strings& variables = {}) const {
    NodeOptions options = on_loopback(url, name);
    options.devices = "eth0";
    prefix.emplace_back("env");
    prefix.insert(prefix.end(), variables.begin(), variables.end());
    return RemoteNode(options, prefix);
  }

  TwoHosts hosts;
  TempDir dir;
  std::string url = dir.url();
  std::shared_ptr<Store> store = open_store(url);
};

RemoteOptions impatient(RemoteOptions options) {
  options.timeout = scaled(500ms);
  return options;
}

const auto held_by_a_live_node = contains("end that node");
const auto held_until_its_lease_ends = contains("it does not answer");

}  // namespace

TEST_CASE("a holder on another host keeps its name while it answers or is stopped") {
  const SplitJob job(GENERATE(Family::ipv4, Family::ipv6));
  Remote holder(job.url, "a", job.left());
  CHECK_THAT(job.claim("a", job.right()), held_by_a_live_node);
  REQUIRE(holder.ask("move " + job.left_port(7401)) == "ok");
  REQUIRE(holder.ask("publish written-after-it 1") == "ok");
  holder.stop();
  CHECK_THAT(job.claim("a", job.right()), held_by_a_live_node);
}

TEST_CASE("a holder is found at its last address, whatever the others do") {
  const SplitJob job;
  const Remote neighbour(job.url, "neighbour", job.left(7401));
  RemoteOptions options = job.left();
  options.advertise = fmt::format("198.51.100.3:7400 {} {} {}", job.left_port(9),
                                  job.left_port(7401), options.listen);
  const Remote holder(job.url, "a", options);
  CHECK_THAT(job.claim("a", impatient(job.right())), held_by_a_live_node);
}

TEST_CASE("a node gets its name back once its successor on another host has died") {
  const SplitJob job;
  RemoteOptions options = job.right();
  options.lease = 300ms;
  Remote old(job.url, "a", options);
  old.stop();
  REQUIRE(eventually([&] { return !has_node(*job.store, "a"); }));
  Remote successor(job.url, "a", job.left(7400, scaled(1s)));
  old.resume();
  CHECK_THAT(old.ask("publish kv 1"), contains(describe(errc::name_taken)));
  job.kill_left(successor);
  CHECK(eventually([&] { return old.ask("publish kv 1") == "ok"; }));
}

TEST_CASE("a holder whose port is rejected keeps its name, and says so within a third of a lease") {
  const SplitJob job;
  const Duration lease = scaled(3s);
  Remote holder(job.url, "a", SplitJob::rejecting(job.left(7400, lease), job.hosts.left_address));
  RemoteOptions claimer = job.right();
  claimer.timeout = lease;
  CHECK_THAT(job.claim("a", claimer), held_by_a_live_node);
  CHECK(holder.ask("publish kv 1") == "ok");
  CHECK(job.store->list("requests/").entries.empty());
}

TEST_CASE("a killed holder on another host loses its name only with its lease") {
  const SplitJob job;
  Remote lasting(job.url, "lasting", job.left());
  job.kill_left(lasting);
  CHECK_THAT(job.claim("lasting", impatient(job.right())), held_until_its_lease_ends);
  // Another node at its address may be one of another host that has the same private address.
  Remote brief(job.url, "brief", job.left(7400, 1s));
  CHECK_THAT(job.claim("lasting", impatient(job.right())), held_until_its_lease_ends);

  job.kill_left(brief);
  const Remote successor(job.url, "brief", job.right());
  CHECK(job.store->list("requests/").entries.empty());
}

TEST_CASE("a node that restarts at the address it advertised takes its name back at once") {
  const SplitJob job;
  const bool advertised = GENERATE(true, false);
  const Netns container;
  wire(container, "203.0.113.1/24", job.hosts.left, "203.0.113.2/24", "eth1");
  RemoteOptions options = job.left();
  options.listen = "203.0.113.1:7400";
  options.advertise = advertised ? options.listen : "";
  options.prefix = TwoHosts::with_own_pids(container);
  Remote first(job.url, "a", options);

  // The new container has the same address. Only an advertised one is known to be the node's alone.
  const Netns restarted;
  wire(restarted, "203.0.113.1/24", job.hosts.right, "203.0.113.2/24", "eth1");
  options.prefix = TwoHosts::with_own_pids(restarted);
  if (advertised) {
    first.kill();
    CHECK(job.claim("a", options).empty());
  } else {
    CHECK_THAT(job.claim("a", impatient(options)), held_until_its_lease_ends);
  }
}

TEST_CASE("a probe finds a node by an advertised name") {
  const SplitJob job;
  const std::string names = job.dir.path() + "/hosts";
  std::ofstream(names) << job.hosts.left_address << " left.test\n";
  RemoteOptions options = job.left();
  options.advertise = "left.test:7400";
  const Remote holder(job.url, "a", options);
  RemoteOptions claimer = job.right();
  claimer.prefix.insert(
      claimer.prefix.end(),
      {"unshare", "--mount", "sh", "-c", R"(mount --bind "$0" /etc/hosts && exec "$@")", names});
  claimer.timeout = 10s;  // The holder would give a sign of life only after 20 s.
  CHECK_THAT(job.claim("a", claimer), held_by_a_live_node);
}

TEST_CASE("a probe does not dial the loopback addresses of another host") {
  const std::uint16_t port = free_port();
  const Greeter greeter(format_host_port("127.0.0.1", port), 1);
  detail::Presence stranger;
  stranger.incarnation = 1;
  stranger.place.boot_id = "another host";
  stranger.addresses = {{GENERATE("127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0", ""), port}};
  detail::StoreThreads threads;
  detail::AddressCache cache(threads);
  CHECK(detail::probe(stranger, cache) == detail::Liveness::unknown);
}

TEST_CASE("a refusal makes a node lost only just after its connection has ended") {
  const SplitJob job;
  Remote far(job.url, "far", job.left());
  const std::string id = std::to_string(far.incarnation());
  Remote watcher(job.url, "watcher", job.right());
  Remote unlinked(job.url, "unlinked", job.right());
  const std::set<std::string> joined{watcher.ask("event"), watcher.ask("event")};
  REQUIRE(joined.contains("joined far"));
  REQUIRE(unlinked.ask("peers") == "2");
  watcher.ask("connection-ended " + id);
  CHECK(watcher.ask("peers") == "2");

  job.kill_left(far);
  unlinked.ask("unanswered " + id);
  CHECK(unlinked.ask("peers") == "2");
  watcher.ask("connection-ended " + id);
  CHECK(watcher.ask("event") == "lost far");
  CHECK(watcher.ask("peers") == "1");
  CHECK(has_node(*job.store, "far"));
}

TEST_CASE("a node that has always refused probes is not lost when it resets a connection") {
  const SplitJob job;
  Remote far(job.url, "far", SplitJob::rejecting(job.left(7400), job.hosts.left_address));
  Remote watcher(job.url, "watcher", job.right());
  REQUIRE(watcher.ask("event") == "joined far");
  watcher.ask("connection-ended " + std::to_string(far.incarnation()));
  CHECK(watcher.ask("peers") == "1");
  const Remote next(job.url, "next", job.left(7401));
  CHECK(watcher.ask("event") == "joined next");
}

TEST_CASE("a live node that was taken for dead is listed again once it has outlasted its lease") {
  const SplitJob job;
  Remote far(job.url, "far", job.left(7400, scaled(1s)));
  Remote watcher(job.url, "watcher", job.right());
  REQUIRE(watcher.ask("event") == "joined far");
  job.hosts.left.add_rule("input", "tcp dport 7400 reject with tcp reset");
  watcher.ask("connection-ended " + std::to_string(far.incarnation()));
  REQUIRE(watcher.ask("event") == "lost far");
  CHECK(eventually([&] { return watcher.ask("peers") == "1"; }));
}

TEST_CASE("a node on another host is lost once its lease has run out and it does not answer") {
  const SplitJob job;
  Remote far(job.url, "far", job.left(7400, 300ms));
  Remote watcher(job.url, "watcher", job.right());
  REQUIRE(watcher.ask("event") == "joined far");
  far.stop();
  REQUIRE(eventually([&] { return !has_node(*job.store, "far"); }));
  CHECK(watcher.ask("peers") == "1");
  SECTION("its host goes silent") { job.hosts.left.run({"ip", "address", "flush", "dev", "eth0"}); }
  SECTION("it is killed") { far.kill(); }
  CHECK(watcher.ask("event") == "lost far");
  CHECK(watcher.ask("peers") == "0");
}

TEST_CASE("a restart on another host is reported after the loss of its predecessor") {
  const SplitJob job;
  Remote watcher(job.url, "watcher", job.right());
  Remote first(job.url, "far", job.left(7400, 300ms));
  REQUIRE(watcher.ask("event") == "joined far");
  job.kill_left(first);
  const Remote second(job.url, "far", job.left());
  CHECK(watcher.ask("event") == "lost far");
  CHECK(watcher.ask("event") == "joined far");
}

TEST_CASE("nodes that reject each other's probes pass barriers, in either order") {
  const SplitJob job;
  Remote a(job.url, "a", SplitJob::rejecting(job.left(), job.hosts.left_address));
  Remote b(job.url, "b", SplitJob::rejecting(job.right(), "198.51.100.2"));
  for (const auto& [first, second] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    REQUIRE(await_arrivals(*job.store, "step", 0));
    first->send("barrier step 2");
    REQUIRE(await_arrivals(*job.store, "step", 1));
    CHECK(second->ask("barrier step 2") == "ok");
    CHECK(first->receive() == "ok");
  }
  CHECK(b.ask("peers") == "1");
}

TEST_CASE("members on other hosts are counted again when a stopped counter is replaced") {
  const SplitJob job;
  Remote counter(job.url, "counter", job.left(7401));
  Remote a(job.url, "a", SplitJob::rejecting(job.left(), job.hosts.left_address));
  Remote b(job.url, "b", SplitJob::rejecting(job.right(), "198.51.100.2"));
  counter.send("barrier step 4");
  REQUIRE(await_arrivals(*job.store, "step", 1));
  a.send("barrier step 4");
  b.send("barrier step 4");
  REQUIRE(await_arrivals(*job.store, "step", 3));
  const auto round = [&] { return job.store->get(detail::keys::round("step")).value(); };
  counter.stop();
  // Whichever takes over finds the other's arrival there, and cannot probe its writer.
  CHECK(eventually([&] {
    const auto tally = detail::decode_tally(round());
    return tally && tally->counter != "counter" && tally->arrived == 2;
  }));
  counter.resume();
  CHECK(Remote(job.url, "c", job.right()).ask("barrier step 4") == "ok");
  for (Remote* member : {&counter, &a, &b}) CHECK(member->receive() == "ok");
}

TEST_CASE("a member on another host is counted again each time the same counter comes back") {
  const SplitJob job;
  Remote far(job.url, "far", SplitJob::rejecting(job.left(), job.hosts.left_address));
  const auto round_key = detail::keys::round("step");
  far.send("barrier step 3");
  REQUIRE(await_arrivals(*job.store, "step", 1));
  const Store::Entry opened = job.store->get(round_key).value();
  const std::uint64_t round = detail::decode_round(opened);
  const auto arrival = [&] {
    return job.store->get(detail::keys::arrival("step", round, far.incarnation())).value().revision;
  };
  // The test plays a counter that takes over twice, and has doubts each time.
  detail::Tally tally{.counter = "counter", .presence = {}};
  tally.presence.incarnation = 1;
  const Store::Lease lease = job.store->grant(60s);
  for (tally.doubts = 1; tally.doubts <= 2; ++tally.doubts) {
    const Store::Revision before = arrival();
    CHECK(eventually([&] {
      job.store->replace(round_key, detail::encode_round("step", round, tally), lease,
                         job.store->get(round_key).value().revision);
      return arrival() != before;
    }));
  }
}

TEST_CASE("the arrival of a killed job on another host releases no barrier") {
  const SplitJob job;
  Remote old(job.url, "old", job.left());
  old.send("barrier start 2");
  REQUIRE(await_arrivals(*job.store, "start", 1));
  job.kill_left(old);
  std::optional<Remote> neighbour;
  const std::string at_its_port = GENERATE("nothing", "a node", "a stopped node");
  INFO("at its port: " << at_its_port);
  if (at_its_port != "nothing") neighbour.emplace(job.url, "neighbour", job.left());
  if (at_its_port == "a stopped node") neighbour->stop();

  Remote a(job.url, "a", job.right());
  CHECK(times_out_with("1 of 2", [&] { return a.ask("barrier-briefly start 2"); }));
  a.send("barrier start 2");
  CHECK(Remote(job.url, "b", job.right()).ask("barrier start 2") == "ok");
  CHECK(a.receive() == "ok");
}

TEST_CASE("the expiry of a killed job's records on another host fails no barrier") {
  const SplitJob job;
  Remote old(job.url, "old", job.left(7400, scaled(3s)));
  job.kill_left(old);
  Remote a(job.url, "a", job.right());
  REQUIRE(a.ask("peers") == "1");
  Remote b(job.url, "b", job.right());
  a.send("barrier start 3");
  REQUIRE(eventually([&] { return !has_node(*job.store, "old"); }));
  REQUIRE_FALSE(eventually([&] { return a.ready(); }, 500ms));
  b.send("barrier start 3");
  CHECK(Remote(job.url, "c", job.right()).ask("barrier start 3") == "ok");
  CHECK(a.receive() == "ok");
  CHECK(b.receive() == "ok");
}

TEST_CASE("a linked Node on another host is lost at once if it is killed, and not if it leaves") {
  const SplitJob job;
  // Only its lease shows the death of a node that has always rejected probes.
  const auto [rejects, killed] =
      GENERATE(std::pair(false, false), std::pair(false, true), std::pair(true, false));
  CAPTURE(rejects, killed);
  RemoteNode far =
      job.node("far", job.hosts.on_left(),
               rejects ? Strings{"FARPOINT_ADVERTISE=" + job.left_port(9)} : Strings{});
  RemoteNode watcher = job.node("watcher", job.hosts.on_right());
  far.start();
  watcher.start();
  REQUIRE(watcher.ask("event") == "joined far");
  REQUIRE(far.ask("transfer watcher") == "tcp");
  REQUIRE(far.ask("disconnect watcher") == "ok");
  REQUIRE(far.ask("transfer watcher") == "tcp");
  CHECK(watcher.ask("peers") == "1");
  killed ? far.kill() : far.finish();
  CHECK(watcher.ask("event") == (killed ? "lost far" : "left far"));
}

TEST_CASE("a Node on another host keeps its name while stopped, and a restart takes it at once") {
  const SplitJob job;
  const Strings fixed{"FARPOINT_LISTEN=:7400", "FARPOINT_ADVERTISE=" + job.left_port(7400)};
  RemoteNode first = job.node("a", job.hosts.on_left(), fixed);
  first.start();
  CHECK_THAT(job.claim("a", job.right()), held_by_a_live_node);
  first.stop();
  CHECK_THAT(job.claim("a", job.right()), held_by_a_live_node);

  // In a new network namespace, the restarted node cannot ask the kernel about its predecessor.
  const Netns restarted;
  const Netns bridge;
  wire(restarted, job.hosts.left_address + "/24", bridge, "198.51.100.2/24");
  first.kill();
  CHECK(job.node("a", TwoHosts::with_own_pids(restarted), fixed).ask("start") == "ok");
}

}  // namespace farpoint::test
