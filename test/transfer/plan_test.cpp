// The decisions of the data plane, tested on made-up machines.

#include <net/if.h>

#include "base/text.hpp"
#include "support/test.hpp"
#include "transfer/memory/segment_access.hpp"
#include "transfer/rail/link_plan.hpp"
#include "transfer/rail/rail_plan.hpp"
#include "transfer/shm/ring.hpp"
#include "transfer/socket/ports.hpp"
#include "transfer/socket/socket_plan.hpp"

namespace farpoint::detail {
namespace {

using Resources = std::vector<ucp::Resource>;
using test::contains;
using test::error_of;
using test::message_of;

Resources mellanox() {
  return {{"tcp", "lo"},           {"rc_verbs", "mlx5_0:1"},
          {"rc_mlx5", "mlx5_0:1"}, {"ud_verbs", "mlx5_0:1"},
          {"dc_mlx5", "mlx5_0:1"}, {"rc_verbs", "mlx5_1:1"}};
}

RailPlans plan(std::string_view transports, const Resources& resources = mellanox()) {
  return plan_rails(Transports::parse(transports),
                    Topology::parse(R"({"cpu:0": [["mlx5_0"], ["mlx5_1"]]})"), resources);
}

std::string listed(const RailPlans& plans) {
  std::vector<std::string> rails;
  for (const RailPlan& rail : plans.rails) rails.push_back(rail.ucx_transport + "@" + rail.device);
  return join(rails, " ");
}

TEST_CASE("a node opens the best transport of each RDMA device, and no rail for tcp") {
  CHECK(listed(plan("")) == "rc_mlx5@mlx5_0 rc_verbs@mlx5_1");
  CHECK(listed(plan("RC_V")) == "rc_verbs@mlx5_0 rc_verbs@mlx5_1");
  CHECK(listed(plan("dc, ud")) == "dc_mlx5@mlx5_0 ud_verbs@mlx5_0");
  CHECK(listed(plan("shm,tcp")).empty());
  CHECK(listed(plan("tcp", {{"cuda_copy", "cuda"}})) == "posix@memory");
  CHECK(plan("").warning.empty());
}

TEST_CASE("a chosen transport is there or an error, and falling back to tcp warns") {
  const Resources plain{{"tcp", "lo"}};
  CHECK(error_of([&] { plan("rc,tcp", plain); }) == errc::not_found);
  CHECK_THAT(message_of([&] { plan("rc", plain); }), contains("mlx5_0"));
  CHECK(listed(plan("", plain)).empty());
  CHECK_THAT(plan("", plain).warning, contains("falling back to tcp"));
}

TEST_CASE("an rc rail has no tcp, and brings ud along only if it has no listener") {
  const RailPlan rail = plan("rc").rails.at(0);
  const ucp::ContextOptions options = context_options(rail, WireUp::listener, 3, mellanox());
  CHECK(options.overrides.at("TLS") == "\\rc_mlx5");
  CHECK(options.overrides.at("NET_DEVICES") == "mlx5_0:1");
  CHECK(options.overrides.at("IB_GID_INDEX") == "3");
  CHECK(options.defaults.at("SOCKADDR_TLS_PRIORITY") == "rdmacm");
  CHECK(context_options(rail, WireUp::address, 3, mellanox()).overrides.at("TLS") ==
        "\\rc_mlx5,ud_verbs:aux");
}

TEST_CASE("a rail gets the workarounds for its own transport") {
  const auto defaults = [](const RailPlan& rail) {
    return context_options(rail, WireUp::listener, {}, {}).defaults;
  };
  CHECK(defaults(plan_software_rail("tcp", "lo")).at("TCP_MAX_POLL") == "1");
  CHECK_FALSE(defaults(plan("rc").rails.at(0)).contains("TCP_MAX_POLL"));
  CHECK(defaults({"ud", "rxe0", "ud_verbs", 1, ""}).at("UD_VERBS_ETH_DGID_CHECK") == "n");
  CHECK_FALSE(defaults(plan("ud").rails.at(0)).contains("UD_VERBS_ETH_DGID_CHECK"));
}

TEST_CASE("UCX_TLS narrows the transports that the user has left open") {
  const auto with = [](std::string_view tls, std::string_view chosen = "") {
    Transports transports = Transports::parse(chosen);
    Resources resources = mellanox();
    honour_ucx_tls(tls, transports, resources);
    const Topology topology = Topology::parse(R"({"cpu:0": [["mlx5_0"], []]})");
    return listed(plan_rails(transports, topology, resources)) + (transports.tcp ? " +tcp" : "") +
           (transports.shm ? " +shm" : "");
  };
  CHECK(with("") == "rc_mlx5@mlx5_0 +tcp +shm");
  CHECK(with("tcp,cuda_copy") == " +tcp");
  CHECK(with("sm,\\rc_verbs") == "rc_verbs@mlx5_0 +shm");
  CHECK(with("^rc,tcp") == "dc_mlx5@mlx5_0 +shm");
  CHECK(with("tcp", "ud") == "ud_verbs@mlx5_0");
}

NodeInfo host(const std::string& name,
              std::initializer_list<std::pair<const char*, const char*>> rails) {
  NodeInfo node;
  node.peer.name = node.place.boot_id = name;
  node.peer.incarnation = std::hash<std::string>()(name);
  node.local_transports = {"self", "shm"};
  for (const auto& [transport, device] : rails) {
    RailInfo& rail = node.rails.emplace_back();
    rail.id = node.rails.size() - 1;
    rail.transport = transport;
    rail.device = device;
  }
  return node;
}

std::string devices_of(const RailPair& pair) {
  return pair.local.device + ">" + pair.remote.device;
}

TEST_CASE(
    "a link tries RDMA before tcp, rails of equal index first, and another host's loopback never") {
  const NodeInfo a = host("a", {{"tcp", "lo"}, {"tcp", "eth0"}, {"rc", "a0"}, {"rc", "a1"}});
  NodeInfo b = host("b", {{"rc", "b0"}, {"rc", "b1"}, {"tcp", "lo"}, {"tcp", "eth1"}});
  const LinkPlan far = plan_link(a, b);
  std::vector<std::string> pairs(far.pairs.size());
  std::ranges::transform(far.pairs, pairs.begin(), devices_of);
  CHECK(join(pairs, " ") == "a0>b0 a1>b1 a0>b1 a1>b0 eth0>eth1");
  CHECK(far.local_transport.empty());

  b.place = a.place;
  CHECK(plan_link(a, b).local_transport == "shm");
  CHECK(plan_link(a, a).local_transport == "self");
  CHECK_THAT(message_of([&] {
               plan_link(a, host("c", {{"tcp", "lo"}}));
             }),
             contains("share no network namespace"));
}

TEST_CASE("a transfer is striped over the pairs that both its ends prefer, each NIC once") {
  NodeInfo a = host("a", {{"rc", "a0"}, {"rc", "a1"}});
  NodeInfo b = host("b", {{"rc", "b0"}, {"rc", "b1"}});
  a.matrix = {{"cpu:0", {{"a0"}, {"a1"}}}, {"cuda:1", {{"a1"}, {"a0"}}}};
  b.matrix = {{"cpu:0", {{"b0"}, {"b1"}}}};
  const LinkPlan link = plan_link(a, b);
  const auto chosen = [&](const std::string& here, const std::string& there,
                          const std::string& dead = "") {
    std::vector<const RailPair*> alive;
    for (const RailPair& pair : link.pairs) {
      if (pair.local.device != dead) alive.push_back(&pair);
    }
    std::vector<std::string> names;
    for (const std::size_t i : choose_pairs(alive, a, here, b, there))
      names.push_back(devices_of(*alive[i]));
    return join(names, " ");
  };
  CHECK(chosen("*", "*") == "a0>b0 a1>b1");
  CHECK(chosen("cpu:0", "cpu:0") == "a0>b0");
  CHECK(chosen("cuda:1", "cpu:0") == "a1>b0");
  CHECK(chosen("cuda:1", "cpu:0", "a1") == "a0>b0");
}

TEST_CASE("a segment takes the fastest path that is safe") {
  const NodeInfo owner = host("owner", {{"rc", "a0"}, {"dc", "a1"}});
  SegmentInfo heap;
  heap.keys = {{0, 1, "key"}, {1, 1, "key"}};
  SegmentInfo shared;
  SegmentInfo device;
  shared.arena_offset = 4096;
  device.location = "cuda:0";
  const auto path = [&](const SegmentInfo& segment, std::string_view transport) {
    return choose_path(Path::automatic, owner, segment, transport).path;
  };
  CHECK(path(shared, "shm") == Path::mapped);
  CHECK(path(heap, "shm") == Path::carried);
  CHECK(path(shared, "tcp") == Path::carried);
  CHECK(path(shared, "ud") == Path::carried);
  CHECK(path(heap, "rc") == Path::direct);
  CHECK(path(heap, "dc") == Path::direct);
  CHECK(path(SegmentInfo(), "rc") == Path::carried);
  CHECK(path(device, "tcp") == Path::direct);
  CHECK(error_of([&] { choose_path(Path::carried, owner, device, "tcp"); }) == errc::unsupported);
}

InterfaceAddress interface(const char* name, const char* address, const char* mask,
                           unsigned flags = 0) {
  return {name, flags, resolve(address, 0, "").front(), resolve(mask, 0, "").front()};
}

TEST_CASE("a node offers every address of its interfaces that another host could dial") {
  const std::vector all{interface("lo", "127.0.0.1", "255.0.0.0", IFF_LOOPBACK),
                        interface("lo", "192.0.2.9", "255.255.255.255", IFF_LOOPBACK),
                        interface("eth0", "fe80::1", "ffff::"),
                        interface("eth0", "2001:db8::1", "ffff::"),
                        interface("eth0", "192.0.2.1", "255.255.255.0"),
                        interface("eth0", "198.51.100.1", "255.255.255.0"),
                        interface("eth01", "203.0.113.1", "255.255.255.0")};
  std::vector<std::string> found;
  for (const InterfaceAddress& each : usable_addresses(all, {"eth0", "lo"}))
    found.push_back(each.interface + "=" + each.address.host());
  CHECK(join(found, " ") == "eth0=192.0.2.1 eth0=198.51.100.1 eth0=2001:db8::1 lo=127.0.0.1");
}

TEST_CASE("a socket is pinned to a NIC only where the kernel would choose another") {
  const std::vector own{interface("a0", "192.0.2.1", "255.255.255.0"),
                        interface("a1", "192.0.2.2", "255.255.255.0"),
                        interface("a2", "198.51.100.1", "255.255.255.0")};
  const auto kernel = [&](const IpAddress& to) { return own[own[2].on_link(to) ? 2 : 0].address; };
  std::vector<std::string> found;
  for (const SocketRoute& route : plan_socket_routes(own,
                                                     {{"192.0.2.11", 1, "b0"},
                                                      {"198.51.100.11", 1, "b1"},
                                                      {"203.0.113.11", 1, "routed"},
                                                      {"198.51.100.1", 1, "docker0"},
                                                      {"192.0.2.12", 1, ""}},
                                                     kernel))
    found.push_back(route.local_device + ">" + route.remote.device + "@" + route.binding.device);
  CHECK(join(found, " ") == "a0>b0@ a1>b0@a1 a2>b1@ a0>routed@");
}

TEST_CASE("a block is cut only on a cache line") {
  for (std::uint64_t address = 0; address < 130; ++address) {
    CHECK(piece_size(address, 8, 8) == 8);
    CHECK(piece_size(address, 8, 7) == 0);
    const std::uint64_t piece = piece_size(address, 100'000, 1000);
    CHECK((piece > 900 && piece <= 1000 && (address + piece) % 64 == 0));
  }
}

TEST_CASE("a ring keeps its entries whole and in order as it wraps and fills") {
  const auto ring = std::make_unique<Ring>();
  RingWriter writer(*ring);
  RingReader reader(*ring);
  const auto size_of = [](std::size_t number) { return 1 + number * 7919 % 70'000; };
  std::size_t written = 0;
  std::size_t read = 0;
  while (read < 300) {
    while (std::byte* const place = writer.reserve(size_of(written))) {
      std::memset(place, static_cast<int>(written), size_of(written));
      writer.publish(size_of(written++));
    }
    REQUIRE(written > read);
    const Bytes entry = reader.front().value_or(Bytes());
    REQUIRE(entry.size() == size_of(read));
    REQUIRE((entry.front() == static_cast<std::byte>(read) && entry.back() == entry.front()));
    reader.pop(entry);
    ++read;
  }
}

}  // namespace
}  // namespace farpoint::detail
