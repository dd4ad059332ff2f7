// RDMA rails on Soft-RoCE. These run in test/guest/run's guest, where rxe0 is wired to rxe1.

#include <sys/mman.h>

#include <array>
#include <filesystem>

#include "base/text.hpp"
#include "farpoint/topology/gid.hpp"
#include "faults/rails.hpp"

namespace farpoint::test {
namespace {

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
  owner.create("data", striped_size);
  user.open("owner");
  const auto check_striped = [&] {
    await_route(user, "rc rxe1>rxe0 rxe3>rxe2");
    const std::array before{packets_from("rxe1"), packets_from("rxe3")};
    user.run([](ProcessState& state) {
      result(state.ep.put(pattern(striped_size, 1), state.remote.at(0)));
    });
    // No packet holds more than 4 KiB.
    CHECK(packets_from("rxe1") - before[0] > striped_size / 8 / 4096);
    CHECK(packets_from("rxe3") - before[1] > striped_size / 8 / 4096);
    CHECK(owner.holds(pattern(striped_size, 1)));
  };
  check_striped();

  break_rdma_rail(user, "ip link set port2 down; ip link set port3 down");
  check_recovery(user, owner, "rc rxe1>rxe0");

  shell("ip link set port2 up; ip link set port3 up");
  check_striped();
}

std::ptrdiff_t queue_pairs() {
  return std::ranges::count_if(
      split(run({"rdma", "resource", "show", "qp"}).out, '\n'), [](auto& line) {
        return line.find("state RTS") != line.npos && line.find("type RC") != line.npos;
      });
}

TEST_CASE("lanes are made when a transfer needs them, and an idle one dies without its link",
          "[.guest]") {
  const SecondWire job;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe0,rxe2"));
  NodeProcess user(on_devices(job, "user", "rc", "rxe1,rxe3"));
  owner.create("data", striped_size);
  user.run([](ProcessState& state) { result(state.node->connect("owner")); });
  CHECK(queue_pairs() == 0);
  user.open("owner");
  await_route(user, "rc rxe1>rxe0 rxe3>rxe2");
  // Two lanes of the four pairs of NICs, with a queue pair at each end.
  CHECK(queue_pairs() == 4);
  CHECK(run({"ss", "-Htln"}).out.find("198.51.100.1:") != std::string::npos);
  CHECK(split(run({"ss", "-Htn"}).out, '\n').size() == 3);  // One socket's two ends.

  round_trip(user, striped_size, 1);
  shell("ip link set port2 down; ip link set port3 down");
  await_route(user, "rc rxe1>rxe0");
  round_trip(user, striped_size, 2);
  CHECK(owner.holds(pattern(striped_size, 2)));
}

TEST_CASE("a link makes several lanes between two ports, and its route names them once",
          "[.guest]") {
  require_guest();
  const Job job;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe0"));
  NodeProcess user(on_devices(job, "user", "rc", "rxe1"), {.env = {"UCX_IB_NUM_PATHS=2"}});
  owner.create("data", striped_size);
  user.open("owner");
  round_trip(user, 8, 1);
  REQUIRE(eventually([] { return queue_pairs() == 4; }));
  round_trip(user, striped_size, 2);
  CHECK(owner.holds(pattern(striped_size, 2)));
  CHECK(route_of(user) == "rc rxe1>rxe0");
}

TEST_CASE("an rc link outlasts a fabric that drops everything for less than the node's timeout",
          "[.guest]") {
  const SecondWire job;
  NodeOptions patient = on_devices(job, "user", "rc", "rxe3");
  patient.timeout = 15s;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe2"));
  NodeProcess user(patient);
  owner.create("data", 8);
  user.open("owner");
  round_trip(user, 8, 1);

  shell("ip link set port2 nomaster");
  CHECK_FALSE(user.run([](ProcessState& state) {
    state.buffers = {pattern(8, 2)};
    state.requests.push_back(state.ep.put(state.buffers.front(), state.remote.at(0)));
    return state.requests.back().wait_for(2s);
  }));
  shell("ip link set port2 master switch");
  CHECK(user.run([](ProcessState& state) { return outcome(state.requests.back()); }) == ok);
  CHECK(owner.holds(pattern(8, 2)));
}

TEST_CASE("UCX_IB_ROCE_SUBNETS picks the address, and a device without one is left out",
          "[.guest]") {
  const SecondWire job;
  shell("ip address add 192.0.2.1/24 dev eth2; ip address add 192.0.2.2/24 dev eth3");
  REQUIRE(
      eventually([] { return read_gids("rxe2", 1).size() + read_gids("rxe3", 1).size() == 6; }));
  const ScopedEnv subnets("UCX_IB_ROCE_SUBNETS", "192.0.2.0/24");
  NodeProcess owner(std::nullopt);
  collect_log(owner, LogLevel::warn);
  const auto start_owner = [&](const char* devices) {
    owner.run([](ProcessState& state, const NodeOptions& options) { state.node.emplace(options); },
              on_devices(job, "owner", "rc", devices));
  };
  const Error error = thrown([&] { start_owner("rxe0,rxe2"); });
  CHECK((mentions(error, "rxe0") && mentions(error, "UCX_IB_ROCE_SUBNETS")));
  start_owner("^rxe1,rxe3");
  CHECK(logged(owner, "going on without the rc rail on rxe0") == 1);

  owner.create("data", 8);
  NodeProcess user(on_devices(job, "user", "rc", "rxe3"));
  user.open("owner");
  round_trip(user, 8, 1);
  CHECK(route_of(user) == "rc rxe3>rxe2");
  CHECK_THAT(run({"rdma", "resource", "show", "cm_id"}).out,
             contains("192.0.2.1:") && !contains("203.0.113."));
}

TEST_CASE("a part of a huge page can be exposed", "[.guest]") {
  require_guest();
  shell("echo 1 > /proc/sys/vm/nr_hugepages");
  const Job job;
  NodeProcess owner(on_devices(job, "owner", "rc", "rxe0"));
  owner.run([](ProcessState& state) {
    void* const page = mmap(nullptr, 2 * MiB, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    ensure(page != MAP_FAILED, "there is a huge page");
    state.segments["data"] =
        state.node->expose("data", std::span(static_cast<std::byte*>(page) + 10'000, 64 * KiB));
  });
  NodeProcess user(on_devices(job, "user", "rc", "rxe1"));
  user.open("owner");
  round_trip(user, 64 * KiB, 1);
  CHECK(owner.holds(pattern(64 * KiB, 1)));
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
  // The link's socket loses its address too, so only the NIC can tell the user before the timeout.
  NodeProcess user(on_devices(job, "user", "rc", "rxe3"), {.env = {"UCX_RC_TIMEOUT=100ms"}});
  owner.create("data", striped_size);
  user.open("owner");
  const auto incarnation = [](ProcessState& state) { return state.ep.peer().incarnation; };
  const std::uint64_t before = user.run(incarnation);

  break_rdma_rail(
      user, "ip address add 203.0.113.11/24 dev eth2; ip address delete 203.0.113.1/24 dev eth2");
  // An attempt may come before the owner has published its new address.
  user.run([](ProcessState& state) {
    const Bytes block = pattern(striped_size, 2);
    with_failover(
        *state.node, "owner", "data",
        [&](const Endpoint& ep, const RemoteSegment& data) { return ep.put(block, data.at(0)); },
        {.attempts = 5, .timeout = scaled(4s)});
  });
  CHECK(owner.holds(pattern(striped_size, 2)));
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
