// Wires between network namespaces, which are cut and restored under tcp rails.

#include <dlfcn.h>

#include <array>

#include "faults/rails.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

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
    owner->create("data", striped_size);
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
    user->run([](ProcessState& state) {
      result(state.ep.put(pattern(striped_size, 2), state.remote.at(0)));
    });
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
  for (const std::uint64_t bytes : hosts.sent_in_a_put()) CHECK(bytes > striped_size / 8);

  CHECK(cut_under_traffic(user, [&] { hosts.cut(lost); }) == errc::unreachable);
  check_recovery(user, *hosts.owner, lost == 0 ? "tcp eth1>eth1" : "tcp eth0>eth0");

  hosts.restore(lost);
  hosts.await_late_bytes();
  CHECK(hosts.owner->holds(pattern(striped_size, 2)));
  await_route(user, both_wires);
  for (const std::uint64_t bytes : hosts.sent_in_a_put()) CHECK(bytes > striped_size / 8);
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
    const Bytes block = pattern(striped_size, 1);
    int calls = 0;
    with_failover(*state.node, "owner", "data", [&](const Endpoint& ep, const RemoteSegment& data) {
      ++calls;
      return ep.put(block, data.at(0));
    });
    return calls;
  });
  CHECK(attempts == 2);
  CHECK(hosts.owner->holds(pattern(striped_size, 1)));

  // The first attempt's bytes still wait in the kernel, behind the cut.
  user.open("owner");
  round_trip(user, striped_size, 2);
  hosts.restore(1);
  hosts.await_late_bytes();
  round_trip(user, 8, 2);
  CHECK(hosts.owner->holds(pattern(striped_size, 2)));
}

TEST_CASE(
    "cuda:N takes the NIC of the GPU that CUDA calls N, with the driver loaded after the node",
    "[faults][netns]") {
  Hosts hosts(2);
  hosts.start("tcp", "eth0,eth1");
  const TempDir dir;
  write_file(dir / "matrix.json", R"({"pci:0000:40:00.0": [["eth0"], ["eth1"]],
                                      "pci:0000:41:00.0": [["eth1"], ["eth0"]]})");
  NodeOptions options = on_devices(hosts, "gpu-user", "tcp", "eth0,eth1");
  options.topology = dir / "matrix.json";
  NodeProcess user(options, {.env = {"CUDA_VISIBLE_DEVICES=1,0"}, .prefix = hosts.users.prefix()});
  user.open("owner");
  const bool simulated = user.run(
      [](ProcessState& /*state*/, const std::string& path) {
        if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr) return false;
        void* const driver = dlopen(path.c_str(), RTLD_NOW);
        ensure(driver != nullptr, "the simulated driver is there");
        return reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"))(0) == 0;
      },
      build_path("test/device/simulator/libcuda.so.1"));
  if (!simulated) not_applicable("UCX has loaded this machine's own CUDA driver");
  CHECK(eventually([&] { return route_of(user, "cuda:0") == "tcp eth1>eth1"; }));
  CHECK(route_of(user, "cuda:1") == "tcp eth0>eth0");
  CHECK(route_of(user, "pci:0000:41:00.0") == "tcp eth1>eth1");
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
  round_trip(*hosts.user, striped_size, 1);
  CHECK(hosts.owner->holds(pattern(striped_size, 1)));
}

TEST_CASE("asking for rc on a machine without RDMA is an error", "[faults]") {
  if (row("rc_v").absent.empty() || row("rc_x").absent.empty())
    not_applicable("this machine has rc");
  const Job job;
  const Error error = thrown([&] { Node{on_devices(job, "user", "rc", "lo")}; });
  CHECK(error.code() == errc::not_found);
  CHECK(mentions(error, "RDMA"));
}

TEST_CASE("a put over UCX's tcp works although UCX_PROTO_ENABLE is y", "[faults]") {
  const Job job(tcp_carried());
  const PeerOptions new_protocols{.env = {"UCX_PROTO_ENABLE=y"}};
  NodeOptions direct = job.options("user");
  direct.path = Path::direct;
  NodeProcess owner(job.options("owner"), new_protocols);
  NodeProcess user(direct, new_protocols);
  owner.create("data", 8);
  user.open("owner");
  round_trip(user, 8, 1);
  CHECK(owner.holds(pattern(8, 1)));
}

}  // namespace
}  // namespace farpoint::test
