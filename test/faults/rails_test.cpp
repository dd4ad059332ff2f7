// Network links that are cut and restored: tcp between network namespaces, and Soft-RoCE in the
// guest.

#include <array>
#include <filesystem>
#include <set>

#include "base/text.hpp"
#include "faults/faults.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

constexpr std::size_t size = 8 * MiB;

NodeOptions on_devices(const Job& job, const std::string& name, const std::string& transports,
                       const std::string& devices) {
  NodeOptions options = job.options(name);
  options.transports = transports;
  options.devices = devices;
  return options;
}

/// Returns the transport and each rail's local and remote device: `tcp eth0>eth0 eth1>eth1`.
std::string route_of(NodeProcess& user, const std::string& location = "*") {
  return user.run(
      [](ProcessState& state, const std::string& from) {
        const Route route = state.remote.route(from);
        std::set<std::string> rails;
        for (const auto& rail : route.rails) {
          rails.insert(rail.local_device + ">" + rail.remote_device);
        }
        return route.transport + " " + join({rails.begin(), rails.end()}, " ");
      },
      location);
}

/// Waits for the route, since a slow rail may join a link after the link is up.
void await_route(NodeProcess& user, const std::string& wanted) {
  std::string route;
  (void)eventually([&] { return (route = route_of(user)) == wanted; });
  REQUIRE(route == wanted);
}

/// Calls `cut` under the user's traffic, which must then fail within 2 s. Returns its error.
std::error_code cut_under_traffic(NodeProcess& user, const std::function<void()>& cut) {
  user.run([](ProcessState& state) {
    state.buffers = {pattern(size, 0)};
    state.requests.push_back(state.ep.put(state.buffers.front(), state.remote.at(0)));
  });
  auto traffic = user.start([](ProcessState& state) {
    const Deadline end = deadline_after(scaled(default_timeout));
    while (outcome(state.requests.back()) == ok && Clock::now() < end) {
      state.requests.back() = state.ep.put(state.buffers.front(), state.remote.at(0));
    }
    return state.requests.back().status();
  });
  cut();
  const Deadline was_cut = Clock::now();
  const std::error_code code = traffic.get();
  CHECK(milliseconds(Clock::now() - was_cut) < milliseconds(scaled(2s)));
  return code;
}

/// Connects again, which must not wait for the dead rail, and moves bytes.
void check_recovery(NodeProcess& user, NodeProcess& owner, const std::string& route) {
  const Deadline began = Clock::now();
  user.open("owner");
  CHECK(milliseconds(Clock::now() - began) < milliseconds(scaled(2s)));
  CHECK(route_of(user) == route);
  round_trip(user, size, 2);
  CHECK(owner.holds(pattern(size, 2)));
}

/// Two hosts, with a wire between their `eth0`s and perhaps one between their `eth1`s.
struct Hosts : Job {
  explicit Hosts(std::size_t wires) : Job(tcp_carried()) {
    for (std::size_t i = 0; i < wires; ++i) {
      wire(owners, address(i, 1) + "/24", users, address(i, 2) + "/24", device(i));
    }
  }

  static std::string device(std::size_t wire) { return "eth" + std::to_string(wire); }
  static std::string address(std::size_t wire, int host) {
    return (wire == 0 ? "198.51.100." : "203.0.113.") + std::to_string(host);
  }

  void start(const std::string& transports, const std::string& devices) {
    owner.emplace(on_devices(*this, "owner", transports, devices),
                  PeerOptions{.prefix = owners.prefix()});
    user.emplace(on_devices(*this, "user", transports, devices),
                 PeerOptions{.prefix = users.prefix()});
    owner->create("data", size);
  }

  /// Frames go to a hardware address that nobody has, so neither end is told.
  void cut(std::size_t wire) const {
    for (const auto& [side, other] : {std::pair(&users, 1), std::pair(&owners, 2)}) {
      side->run({"ip", "neighbour", "replace", address(wire, other), "lladdr", "02:00:00:00:00:01",
                 "dev", device(wire)});
    }
  }
  void restore(std::size_t wire) const {
    for (const auto& [side, other] : {std::pair(&users, 1), std::pair(&owners, 2)}) {
      side->run({"ip", "neighbour", "delete", address(wire, other), "dev", device(wire)});
    }
  }

  /// Waits until the user's kernel has delivered, or given up, what its closed sockets held.
  void await_late_bytes() const {
    REQUIRE(eventually([&] { return users.run({"ss", "-Htn", "state", "fin-wait-1"}).empty(); }));
  }

  /// The bytes that the user sends on each of two wires during one put.
  std::array<std::uint64_t, 2> sent_in_a_put() {
    const auto sent = [&](std::size_t wire) {
      return std::stoull(
          users.run({"cat", "/sys/class/net/" + device(wire) + "/statistics/tx_bytes"}));
    };
    const std::array before{sent(0), sent(1)};
    user->run(
        [](ProcessState& state) { result(state.ep.put(pattern(size, 2), state.remote.at(0))); });
    return {sent(0) - before[0], sent(1) - before[1]};
  }

  Netns owners;
  Netns users;
  std::optional<NodeProcess> owner;
  std::optional<NodeProcess> user;
};

constexpr const char* both_wires = "tcp eth0>eth0 eth1>eth1";

TEST_CASE("a peer in another network namespace is reached over tcp, and the log says why once",
          "[faults][netns]") {
  Hosts hosts(1);
  hosts.start("shm,tcp", "eth0");
  NodeProcess& user = *hosts.user;
  collect_log(user, LogLevel::info);
  for (std::uint64_t link = 0; link < 2; ++link) {
    user.open("owner");
    CHECK(route_of(user) == "tcp eth0>eth0");
    round_trip(user, MiB, link);
    user.run([](ProcessState& state) { result(state.node->disconnect("owner")); });
  }
  CHECK(logged(user, "network namespace") == 1);
}

TEST_CASE("a cut wire gives timed_out at the deadline, and works again once it is restored",
          "[faults][netns]") {
  constexpr Duration brief = 200ms;
  Hosts hosts(1);
  hosts.start("tcp", "eth0");
  NodeProcess& user = *hosts.user;
  user.open("owner");
  round_trip(user, MiB, 1);

  hosts.cut(0);
  const Deadline began = Clock::now();
  CHECK(user.run(
            [](ProcessState& state, Duration timeout) {
              Bytes& into = state.buffers.emplace_back(MiB);
              const auto code =
                  outcome(state.ep.get(into, state.remote.at(0), {.timeout = timeout}));
              fill_pattern(into, 2);
              return code;
            },
            brief) == errc::timed_out);
  const double took = milliseconds(Clock::now() - began);
  CHECK(took >= milliseconds(brief));
  CHECK(took < milliseconds(brief + scaled(2s)));

  hosts.restore(0);
  hosts.await_late_bytes();
  user.open("owner");
  round_trip(user, MiB, 3);
  CHECK(user.run([](ProcessState& state) { return has_pattern(state.buffers.front(), 2); }));
}

TEST_CASE(
    "two tcp rails share a transfer, survive the loss of either, and use it again once it is back",
    "[faults][netns]") {
  const std::size_t lost = GENERATE(0, 1);
  CAPTURE(lost);
  Hosts hosts(2);
  hosts.start("tcp", "eth0,eth1");
  NodeProcess& user = *hosts.user;
  user.open("owner");
  await_route(user, both_wires);
  for (const std::uint64_t bytes : hosts.sent_in_a_put()) CHECK(bytes > size / 8);

  CHECK(cut_under_traffic(user, [&] { hosts.cut(lost); }) == errc::unreachable);
  check_recovery(user, *hosts.owner, lost == 0 ? "tcp eth1>eth1" : "tcp eth0>eth0");

  hosts.restore(lost);
  hosts.await_late_bytes();
  CHECK(hosts.owner->holds(pattern(size, 2)));
  await_route(user, both_wires);
  for (const std::uint64_t bytes : hosts.sent_in_a_put()) CHECK(bytes > size / 8);
}

TEST_CASE("with_failover repeats a transfer on the other rail, and late bytes change nothing",
          "[faults][netns]") {
  Hosts hosts(2);
  hosts.start("tcp", "eth0,eth1");
  NodeProcess& user = *hosts.user;
  user.open("owner");
  await_route(user, both_wires);
  hosts.cut(1);

  const int attempts = user.run([](ProcessState& state) {
    const Bytes block = pattern(size, 1);
    int calls = 0;
    with_failover(*state.node, "owner", "data", [&](const Endpoint& ep, const RemoteSegment& data) {
      ++calls;
      return ep.put(block, data.at(0));
    });
    return calls;
  });
  CHECK(attempts == 2);
  CHECK(hosts.owner->holds(pattern(size, 1)));

  // The first attempt's bytes still wait in the kernel, behind the cut.
  user.open("owner");
  round_trip(user, size, 2);
  hosts.restore(1);
  hosts.await_late_bytes();
  round_trip(user, 8, 2);
  CHECK(hosts.owner->holds(pattern(size, 2)));
}

TEST_CASE("hosts that each have a bridge with the same address meet on their working link",
          "[faults][netns]") {
  const std::string devices = GENERATE("", "docker0,eth0");
  CAPTURE(devices);
  Hosts hosts(1);
  for (const Netns* side : {&hosts.owners, &hosts.users}) {
    // A bridge is up only while it has a port.
    side->run({"sh", "-ec",
               "ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0;"
               "ip link add veth0 type veth peer name veth1; ip link set veth0 master docker0;"
               "for name in docker0 veth0 veth1; do ip link set $name up; done"});
    REQUIRE(eventually([&] {
      return side->run({"cat", "/sys/class/net/docker0/operstate"}) == "up\n";
    }));
  }
  hosts.start("tcp", devices);
  const Deadline began = Clock::now();
  hosts.user->open("owner");
  CHECK(milliseconds(Clock::now() - began) < milliseconds(scaled(2s)));
  CHECK_THAT(route_of(*hosts.user), contains(">eth0") && !contains(">docker0"));
  round_trip(*hosts.user, size, 1);
  CHECK(hosts.owner->holds(pattern(size, 1)));
}

TEST_CASE("asking for rc on a machine without RDMA is an error", "[faults]") {
  if (row("rc_v").absent.empty() || row("rc_x").absent.empty())
    not_applicable("this machine has rc");
  const Job job;
  const Error error = thrown([&] { Node{on_devices(job, "user", "rc", "lo")}; });
  CHECK(error.code() == errc::not_found);
  CHECK(mentions(error, "RDMA"));
}

// The rest runs in the guest, where rxe0 is wired to rxe1.

void require_guest() {
  if (!std::filesystem::exists("/run/control/main.sh")) skip("this is not test/guest/run's guest");
}

void shell(const std::string& script) {
  const Output done = run({"sh", "-ec", script});
  if (done.status != 0) throw std::runtime_error(script + ": " + done.err);
}

std::uint64_t packets_from(const std::string& device) {
  return std::stoull(
      read_file("/sys/class/infiniband/" + device + "/ports/1/hw_counters/sent_pkts"));
}

/// Runs `script` to break an RDMA rail under traffic. The error is `unreachable` if the node sees
/// the port change first, and `peer_lost` if the NIC gives up first.
void break_rdma_rail(NodeProcess& user, const std::string& script) {
  const std::error_code code = cut_under_traffic(user, [&] { shell(script); });
  CAPTURE(code.message());
  CHECK((code == errc::unreachable || code == errc::peer_lost));
}

/// Wires rxe2 to rxe3 through a switch, whose ports can be turned off. Taking eth2 itself down
/// would make a send of RDMA-CM's fail, after which Soft-RoCE sends none on that device again.
struct SecondWire : Job {
  SecondWire() {
    require_guest();
    shell(
        "ip link add switch type bridge; ip link set switch up;"
        "for i in 2 3; do ip link add eth$i type veth peer name port$i;"
        "ip link set port$i mtu 4200 master switch up; done;"
        "echo 1 > /proc/sys/net/ipv4/conf/eth2/promote_secondaries;"
        "ip address add 203.0.113.1/24 dev eth2; ip address add 203.0.113.2/24 dev eth3;"
        "for i in 2 3; do ip link set eth$i mtu 4200 up; done;"
        "for i in 2 3; do rdma link add rxe$i type rxe netdev eth$i; done");
    for (const std::string device : {"rxe2", "rxe3"}) {
      REQUIRE(eventually([&] {
        return read_file("/sys/class/infiniband/" + device + "/ports/1/state").starts_with("4");
      }));
    }
  }
  SecondWire(const SecondWire&) = delete;
  SecondWire& operator=(const SecondWire&) = delete;
  ~SecondWire() {
    const std::string failure = message_of([] {
      shell(
          "rdma link delete rxe2; rdma link delete rxe3;"
          "for name in eth2 eth3 switch; do ip link delete $name; done");
    });
    if (!failure.empty()) check_failed(__FILE__, __LINE__, failure.c_str());
  }
};

TEST_CASE("two RDMA devices share a transfer, survive a link that goes down, and use it again",
          "[.guest]") {
  const SecondWire job;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe0,rxe2"));
  NodeProcess user(on_devices(job, "user", "rc", "rxe1,rxe3"));
  owner.create("data", size);
  user.open("owner");
  const auto check_striped = [&] {
    await_route(user, "rc rxe1>rxe0 rxe3>rxe2");
    const std::array before{packets_from("rxe1"), packets_from("rxe3")};
    user.run(
        [](ProcessState& state) { result(state.ep.put(pattern(size, 1), state.remote.at(0))); });
    // No packet holds more than 4 KiB.
    CHECK(packets_from("rxe1") - before[0] > size / 8 / 4096);
    CHECK(packets_from("rxe3") - before[1] > size / 8 / 4096);
    CHECK(owner.holds(pattern(size, 1)));
  };
  check_striped();

  break_rdma_rail(user, "ip link set port2 down; ip link set port3 down");
  check_recovery(user, owner, "rc rxe1>rxe0");

  shell("ip link set port2 up; ip link set port3 up");
  check_striped();
}

TEST_CASE("lanes are made when a transfer needs them, and an idle one dies without its link",
          "[.guest]") {
  const SecondWire job;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe0,rxe2"));
  NodeProcess user(on_devices(job, "user", "rc", "rxe1,rxe3"));
  const auto queue_pairs = [] {
    return std::ranges::count_if(
        split(run({"rdma", "resource", "show", "qp"}).out, '\n'), [](auto& line) {
          return line.find("state RTS") != line.npos && line.find("type RC") != line.npos;
        });
  };
  owner.create("data", size);
  user.run([](ProcessState& state) { result(state.node->connect("owner")); });
  CHECK(queue_pairs() == 0);
  user.open("owner");
  await_route(user, "rc rxe1>rxe0 rxe3>rxe2");
  // Two lanes of the four pairs of NICs, with a queue pair at each end.
  CHECK(queue_pairs() == 4);
  CHECK(run({"ss", "-Htln"}).out.find("198.51.100.1:") != std::string::npos);
  CHECK(split(run({"ss", "-Htn"}).out, '\n').size() == 3);  // One socket's two ends.

  round_trip(user, size, 1);
  shell("ip link set port2 down; ip link set port3 down");
  await_route(user, "rc rxe1>rxe0");
  round_trip(user, size, 2);
  CHECK(owner.holds(pattern(size, 2)));
}

TEST_CASE("without RDMA-CM, rc is set up by worker address, and lanes of both directions work",
          "[.guest]") {
  require_guest();
  const Job job;
  const PeerOptions without_cm{.env = {"UCX_SOCKADDR_TLS_PRIORITY=none"}};
  std::array nodes{NodeProcess(on_devices(job, "a", "rc", "rxe0"), without_cm),
                   NodeProcess(on_devices(job, "b", "rc", "rxe0"), without_cm)};
  for (NodeProcess& node : nodes) node.create("data", MiB);
  for (std::uint64_t link = 0; link < 2; ++link) {
    nodes[0].open("b");
    nodes[1].open("a");
    for (NodeProcess& node : nodes) round_trip(node, MiB, link);
    CHECK(route_of(nodes[0]) == "rc rxe0>rxe0");
    nodes[0].run([](ProcessState& state) { result(state.node->disconnect("b")); });
  }

  NodeProcess other(on_devices(job, "other", "rc", "rxe0"));
  CHECK(mentions(thrown([&] { other.open("a"); }), "RDMA-CM"));
}

TEST_CASE("an address changes under traffic, and the peer reconnects with no restart", "[.guest]") {
  const SecondWire job;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe2"));
  NodeProcess user(on_devices(job, "user", "rc", "rxe3"));
  owner.create("data", size);
  user.open("owner");
  const auto incarnation = [](ProcessState& state) { return state.ep.peer().incarnation; };
  const std::uint64_t before = user.run(incarnation);

  break_rdma_rail(
      user, "ip address add 203.0.113.11/24 dev eth2; ip address delete 203.0.113.1/24 dev eth2");
  // An attempt may come before the owner has published its new address.
  user.run([](ProcessState& state) {
    const Bytes block = pattern(size, 2);
    with_failover(
        *state.node, "owner", "data",
        [&](const Endpoint& ep, const RemoteSegment& data) { return ep.put(block, data.at(0)); },
        {.attempts = 5, .timeout = scaled(4s)});
  });
  CHECK(owner.holds(pattern(size, 2)));
  user.open("owner");
  CHECK(user.run(incarnation) == before);
  CHECK(route_of(user) == "rc rxe3>rxe2");
}

TEST_CASE("RDMA devices that cannot reach each other give an error, or tcp and one warning",
          "[.guest]") {
  const SecondWire job;
  NodeProcess owner(on_devices(job, "owner", "rc,tcp", "rxe0,lo"));
  owner.create("data", MiB);
  NodeProcess strict(on_devices(job, "strict", "rc", "rxe3,lo"));
  const Error error = thrown([&] { strict.open("owner"); });
  CHECK(error.code() == errc::unreachable);
  CHECK(mentions(error, "rxe3"));

  NodeProcess user(on_devices(job, "user", "rc,tcp", "rxe3,lo"));
  collect_log(user, LogLevel::warn);
  for (std::uint64_t link = 0; link < 2; ++link) {
    user.open("owner");
    CHECK(route_of(user) == "tcp lo>lo");
    round_trip(user, MiB, link);
    user.run([](ProcessState& state) { result(state.node->disconnect("owner")); });
  }
  CHECK(logged(user, "falling back to tcp") == 1);
}

TEST_CASE("each NUMA node's memory prefers its own NIC", "[.guest-numa]") {
  constexpr std::size_t block = 512 * KiB;
  require_guest();
  std::map<std::string, std::string> nearest;
  for (const std::string i : {"0", "1"}) {
    // The interface's device is a virtio one, whose parent is on the PCI bus.
    const int node = std::stoi(read_file("/sys/class/net/eth" + i + "/device/../numa_node"));
    nearest["cpu:" + std::to_string(node)] = "rxe" + i;
  }
  REQUIRE(nearest.size() == 2);
  const Job job;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe0,rxe1"));
  NodeProcess user(on_devices(job, "user", "rc", "rxe0,rxe1"));
  const auto allocate = [](ProcessState& state, const std::string& location) {
    state.segments[location] = state.node->allocate(location, block, {.location = location});
    fill_pattern(state.bytes(location), state.node->self().incarnation);
  };
  for (const auto& [location, device] : nearest) {
    owner.run(allocate, location);
    user.run(allocate, location);
  }

  for (const auto& [there, remote_device] : nearest) {
    CAPTURE(there);
    user.open("owner", there);
    for (const auto& [here, local_device] : nearest) {
      std::string route;
      const std::string wanted = "rc " + local_device + ">" + remote_device;
      (void)eventually([&, from = here] { return (route = route_of(user, from)) == wanted; });
      CHECK(route == wanted);
    }
    const std::string far_device = remote_device == "rxe0" ? "rxe1" : "rxe0";
    const std::array before{packets_from(remote_device), packets_from(far_device)};
    const Bytes sent = user.run(
        [](ProcessState& state, const std::string& location) {
          const auto bytes = state.bytes(location);
          result(state.ep.put(bytes, state.remote.at(0)));
          return Bytes(bytes.begin(), bytes.end());
        },
        there);
    CHECK(packets_from(remote_device) - before[0] >= block / 4096);
    CHECK(packets_from(far_device) - before[1] < block / 4096 / 4);
    CHECK(owner.holds(sent, there));
  }
}

}  // namespace
}  // namespace farpoint::test
