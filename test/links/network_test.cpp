// The networks that users have: routers, NAT, firewalls, two address families and several NICs.
//
// An owner that cannot be dialled dials its user instead. That could hide a wrong address, so the
// tests of addresses make the user's host drop incoming connections.

#include <set>

#include "base/text.hpp"
#include "links/hosts.hpp"

namespace farpoint::test {
namespace {

/// The owner is 198.51.100.1 and the user 203.0.113.1. The router is .254 on both subnets.
struct RoutedSites : TwoSites {
  RoutedSites() {
    wire(owners, "198.51.100.1/24", router, "198.51.100.254/24", "eth0");
    wire(users, "203.0.113.1/24", router, "203.0.113.254/24", "eth1");
    router.shell("echo 1 > /proc/sys/net/ipv4/ip_forward");
    owners.shell("ip route add default via 198.51.100.254");
    users.shell("ip route add default via 203.0.113.254");
  }
  /// The nodes say goodbye through the router, so they end before it.
  ~RoutedSites() {
    user.reset();
    owner.reset();
  }

  void hide_user() const { hide("eth0"); }
  void hide_owner() const { hide("eth1"); }

  Netns router;

 private:
  /// Connections that leave by `outside` get the router's address, and none can come in by it.
  void hide(const std::string& outside) const {
    router.add_rule("postrouting", "oifname " + outside + " masquerade");
    router.add_rule("prerouting", "iifname " + outside + " fib daddr type != local drop");
  }
};

std::set<std::string> local_devices(NodeProcess& user) {
  const Strings devices = split_list(user.run([](ProcessState& state) {
    std::string list;
    for (const auto& rail : state.remote.route().rails) list += rail.local_device + ",";
    return list;
  }));
  return {devices.begin(), devices.end()};
}

/// The bytes that `eth0` and `eth1` of `host` send during `action`.
std::array<std::uint64_t, 2> sent_during(const Netns& host, const std::function<void()>& action) {
  const auto sent = [&](const std::string& device) -> std::uint64_t {
    return std::stoull(host.run({"cat", "/sys/class/net/" + device + "/statistics/tx_bytes"}));
  };
  const std::array before{sent("eth0"), sent("eth1")};
  action();
  return {sent("eth0") - before[0], sent("eth1") - before[1]};
}

void check_stripes(TwoSites& sites) {
  sites.start();
  sites.check_both_ways();
  NodeProcess& user = *sites.user;
  // The second NIC may join the link after the link is up.
  REQUIRE(eventually([&] { return local_devices(user).size() == 2; }));
  const auto put = sent_during(sites.users, [&] { round_trip(user, TwoSites::size, 2); });
  const auto get = sent_during(sites.owners, [&] { round_trip(user, TwoSites::size, 3); });
  for (const std::uint64_t bytes : put) CHECK(bytes > TwoSites::size / 8);
  for (const std::uint64_t bytes : get) CHECK(bytes > TwoSites::size / 8);
}

TEST_CASE("nodes on two routed subnets reach each other", "[links][netns]") {
  RoutedSites sites;
  drop_incoming(sites.users);
  sites.start();
  sites.check_both_ways();
}

TEST_CASE("a client behind NAT transfers, and is notified back", "[links][netns]") {
  RoutedSites sites;
  sites.hide_user();
  sites.start();
  sites.check_both_ways();
}

TEST_CASE("an owner behind NAT dials back when its client connects", "[links][netns]") {
  const std::string packets = GENERATE("are dropped", "have no route");
  CAPTURE(packets);
  RoutedSites sites;
  sites.hide_owner();
  if (packets == "have no route") sites.users.shell("ip route delete default");
  // The owner finds the client's request when it renews its lease.
  sites.owner_options.lease = sites.user_options.lease = scaled(1500ms);
  sites.start();
  sites.check_both_ways();
}

TEST_CASE("an owner behind a port mapping is reached at the address that it advertises",
          "[links][netns]") {
  RoutedSites sites;
  sites.hide_owner();
  sites.router.add_rule("prerouting", "tcp dport 31400 dnat ip to 198.51.100.1:7400");
  drop_incoming(sites.users);
  sites.owner_options.listen = ":7400";
  sites.owner_options.advertise = "203.0.113.254:31400";
  sites.start();
  sites.check_both_ways();
}

TEST_CASE("one open port in the owner's firewall is enough", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  sites.owners.add_rule("input", "iifname eth0 tcp dport != 7400 drop");
  drop_incoming(sites.users);
  sites.owner_options.listen = ":7400";
  sites.start();
  sites.check_both_ways();
}

TEST_CASE("a live node keeps its name when a firewall rejects its port", "[links][netns]") {
  const std::string verdict = GENERATE("reject with tcp reset", "reject");
  CAPTURE(verdict);
  TwoSites sites;
  sites.join_directly();
  sites.owners.add_rule("input", "iifname eth0 meta l4proto tcp " + verdict);
  sites.owner_options.lease = sites.user_options.lease = scaled(2s);
  sites.start_owner();

  sites.user_options.name = "owner";
  CHECK(error_of([&] { sites.start_user(); }) == errc::name_taken);
  const std::vector<farpoint::Peer> peers = Node(sites.options("observer")).peers();
  REQUIRE(peers.size() == 1);
  CHECK(peers[0].incarnation == identity_of(*sites.owner).incarnation);
}

TEST_CASE("a client with one address family reaches an owner that has both", "[links][netns]") {
  const std::string address = GENERATE("2001:db8::2/64", "198.51.100.2/24");
  CAPTURE(address);
  TwoSites sites;
  for (const Netns* host : {&sites.owners, &sites.users}) {
    // Duplicate address detection would hold the addresses back for seconds.
    host->shell("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad");
  }
  wire(sites.owners, "198.51.100.1/24", sites.users, address);
  sites.owners.shell("ip address add 2001:db8::1/64 dev eth0");
  drop_incoming(sites.users);
  sites.start();
  sites.check_both_ways();
}

TEST_CASE("an owner is reached at the second address of its interface", "[links][netns]") {
  const std::string first = GENERATE("has no route", "does not answer");
  CAPTURE(first);
  TwoSites sites;
  wire(sites.owners, "192.0.2.1/24", sites.users, "198.51.100.2/24");
  sites.owners.shell("ip address add 198.51.100.1/24 dev eth0");
  if (first == "does not answer") {
    sites.users.shell("ip address add 192.0.2.2/24 dev eth0");
    sites.owners.add_rule("input", "ip daddr 192.0.2.1 drop");
  }
  drop_incoming(sites.users);
  sites.start();
  sites.check_both_ways();
}

TEST_CASE("two NICs on one subnet, each with its own wire, share a transfer", "[links][netns]") {
  TwoSites sites;
  wire(sites.owners, "198.51.100.1/24", sites.users, "198.51.100.2/24", "eth0");
  wire(sites.owners, "198.51.100.3/24", sites.users, "198.51.100.4/24", "eth1");
  check_stripes(sites);
}

TEST_CASE("two NICs on one subnet and one switch share a transfer", "[links][netns]") {
  const Netns switch_host;
  switch_host.shell("ip link add br0 up type bridge");
  TwoSites sites;
  int number = 0;
  for (const std::string device : {"eth0", "eth1"}) {
    for (const Netns* host : {&sites.owners, &sites.users}) {
      const std::string port = std::to_string(++number);
      wire(*host, "198.51.100." + port + "/24", switch_host, "", device);
      switch_host.shell("ip link set " + device + " down; ip link set " + device + " name port" +
                        port + " master br0 up");
      host->await_up(device);
      switch_host.await_up("port" + port);
    }
  }
  check_stripes(sites);
}

TEST_CASE("a node dials through the device that it was given", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  wire(sites.owners, "203.0.113.1/24", sites.users, "203.0.113.2/24", "eth1");
  sites.owner_options.devices = "eth0,eth1";
  sites.user_options.devices = "eth1";
  sites.start();
  sites.check_both_ways();
  CHECK(local_devices(*sites.user) == std::set<std::string>{"eth1"});
}

TEST_CASE("a node reads UCX_NET_DEVICES as UCX does", "[links][netns]") {
  const std::string devices = GENERATE("^docker0", "absent0,eth0");
  CAPTURE(devices);
  TwoSites sites;
  // This wire works too, so only the variable keeps the nodes off it.
  wire(sites.owners, "203.0.113.1/24", sites.users, "203.0.113.2/24", "docker0");
  sites.join_directly();
  const ScopedEnv variable("UCX_NET_DEVICES", devices);
  sites.start();
  sites.check_both_ways();
  CHECK(local_devices(*sites.user) == std::set<std::string>{"eth0"});
  CHECK_THAT(join(connected_sockets(sites.owners)),
             contains("198.51.100.1:") && !contains("203.0.113."));
}

TEST_CASE("a node that starts before its interface is up is reachable once it is",
          "[links][netns]") {
  const std::string interface = GENERATE("is absent", "is down");
  CAPTURE(interface);
  TwoSites sites;
  drop_incoming(sites.users);
  if (interface == "is absent") {
    sites.start_owner();
    sites.join_directly();
  } else {
    sites.join_directly();
    sites.owners.shell("ip link set eth0 down");
    sites.start_owner();
    sites.owners.shell("ip link set eth0 up");
    sites.users.await_up("eth0");
  }
  sites.start_user();
  // An attempt may come before the owner has published its new address.
  REQUIRE(eventually([&] { return error_of([&] { sites.user->open("owner"); }) == ok; }));
  sites.check_both_ways();
}

}  // namespace
}  // namespace farpoint::test
