// The decisions of the data plane, tested on made-up machines.

#include <net/if.h>

#include "base/text.hpp"
#include "support/test.hpp"
#include "transfer/memory/segment_access.hpp"
#include "transfer/rail/gpu_location.hpp"
#include "transfer/rail/link_plan.hpp"
#include "transfer/rail/rail_plan.hpp"
#include "transfer/shm/ring.hpp"
#include "transfer/socket/ports.hpp"
#include "transfer/socket/socket_plan.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;
using Resources = std::vector<ucp::Resource>;
using test::contains;
using test::error_of;
using test::message_of;

Resources mellanox() {
  return {{"tcp", "lo"},           {"rc_verbs", "mlx5_0:1"},
          {"rc_mlx5", "mlx5_0:1"}, {"ud_verbs", "mlx5_0:1"},
          {"dc_mlx5", "mlx5_0:1"}, {"rc_verbs", "mlx5_1:1"}};
}

RailPlans plan(std::string_view transports, const Resources& resources = mellanox(),
               const RailWishes& wishes = {}) {
  return plan_rails(Transports::parse(transports),
                    Topology::parse(R"({"cpu:0": [["mlx5_0"], ["mlx5_1"]]})"), resources, wishes);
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
  CHECK(listed(plan("tcp", {{"rocm_copy", "rocm"}})) == "posix@memory");
  CHECK(listed(plan("tcp", {{"cuda_copy", "cuda"}})).empty());
  CHECK(plan("").warning.empty());
}

TEST_CASE("a chosen transport is there or an error, and falling back to tcp warns") {
  const Resources plain{{"tcp", "lo"}};
  CHECK(error_of([&] { plan("rc,tcp", plain); }) == errc::not_found);
  CHECK_THAT(message_of([&] { plan("rc", plain); }), contains("mlx5_0"));
  CHECK(listed(plan("", plain)).empty());
  CHECK_THAT(plan("", plain).warning, contains("falling back to tcp"));
}

TEST_CASE("a device on which UCX offers nothing is named in a warning, and the rest are used") {
  const RailPlans plans = plan("", {{"rc_verbs", "mlx5_1:1"}});
  CHECK(listed(plans) == "rc_verbs@mlx5_1");
  CHECK_THAT(plans.warning, contains("mlx5_0") && !contains("mlx5_1"));
}

TEST_CASE("a rail that fails to open is left out, unless the user has asked for it") {
  const auto opened = [](const char* transports, const char* devices, const std::string& broken) {
    std::vector<std::string> names;
    const auto open = [&](const RailPlan& rail) {
      if (broken.find(rail.device) != std::string::npos) throw Error(errc::unreachable, "no queue");
      names.push_back(rail.device);
    };
    const std::string failure = message_of([&] {
      open_rails(plan(transports, mellanox(), {.devices = split_list(devices)}).rails, open);
    });
    return failure.empty() ? join(names) : failure;
  };
  CHECK(opened("", "", "mlx5_0") == "mlx5_1");
  CHECK(opened("", "", "mlx5_0 mlx5_1").empty());
  CHECK(opened("rc", "mlx5_0?,mlx5_1", "mlx5_0") == "mlx5_1");
  CHECK(opened("", "mlx5_0:1,mlx5_1", "mlx5_0") == "the device mlx5_0 cannot be used: no queue");
  CHECK_THAT(opened("rc", "", "mlx5_0 mlx5_1"), contains("transport rc") && contains("no queue"));
  CHECK_THAT(opened("rc,dc", "", "mlx5_0"), contains("transport dc"));
}

TEST_CASE("an EFA device gets an srd rail, which is polled and does RMA but no atomics") {
  const Resources efa{{"ud_verbs", "mlx5_0:1"}, {"srd", "mlx5_0:1"}, {"rc_verbs", "mlx5_1:1"}};
  CHECK(listed(plan("", efa)) == "srd@mlx5_0 rc_verbs@mlx5_1");
  CHECK(listed(plan("srd", efa)) == "srd@mlx5_0");
  CHECK(error_of([] { plan("srd"); }) == errc::not_found);
  const RailPlan rail = plan("srd", efa).rails.at(0);
  CHECK(context_options(rail, WireUp::address, {}, efa).overrides.at("TLS") == "\\srd");
  CHECK(must_be_polled(rail, efa));
  CHECK(must_be_polled(plan("ud", efa).rails.at(0), efa));
  CHECK_FALSE(must_be_polled(plan("rc", efa).rails.at(0), efa));
  CHECK((does_rma("srd") && may_emulate_puts("srd") && !does_atomics("srd")));

  Transports transports;
  Resources narrowed = efa;
  honour_ucx_tls("^srd", transports, narrowed);
  CHECK(listed(plan("", narrowed)) == "ud_verbs@mlx5_0 rc_verbs@mlx5_1");
}

TEST_CASE("a NIC goes on sending for as long as the node's timeout, between 1 s and 30 s") {
  const auto patience = [](const char* transport, Duration timeout) {
    const RailPlan rail = plan(transport, mellanox(), {.timeout = timeout}).rails.at(0);
    const ucp::Config settings = context_options(rail, WireUp::listener, {}, {}).defaults;
    const std::chrono::microseconds interval(std::stoll(settings.at("RC_TIMEOUT")));
    return interval * (std::stoi(settings.at("RC_RETRY_COUNT")) + 1);
  };
  for (const Duration timeout : {1s, 5s, 8s, 30s}) {
    CHECK(patience("rc", timeout) >= timeout);
    CHECK(patience("rc", timeout) < 2 * timeout);
  }
  CHECK(patience("rc", 1ms) > 900ms);
  CHECK(patience("dc", Duration::max()) == patience("rc", 30s));
}

TEST_CASE("an rc port of 400 Gb/s gets two lanes, unless the user says how many") {
  const Topology topology = Topology::parse(R"(<system><cpu numaid="0">
      <pci busid="0:1:0.0"><nic><net name="mlx5_0" speed="400000"/></nic></pci>
      <pci busid="0:2:0.0"><nic><net name="mlx5_1" speed="200000"/></nic></pci></cpu></system>)");
  const auto lanes = [&](std::optional<unsigned> wanted) {
    std::vector<unsigned> counts;
    for (const RailPlan& rail :
         plan_rails(Transports::parse("rc,dc"), topology, mellanox(), {.lanes = wanted}).rails)
      counts.push_back(rail.lanes);
    return counts;
  };
  CHECK(lanes({}) == std::vector{2U, 1U, 1U});
  CHECK(lanes(4) == std::vector{4U, 4U, 1U});
}

TEST_CASE("an rc rail has no tcp, and brings ud along only if it has no listener") {
  const RailPlan rail = plan("rc").rails.at(0);
  const ucp::ContextOptions options = context_options(rail, WireUp::listener, 3, mellanox());
  CHECK(options.overrides.at("TLS") == "\\rc_mlx5");
  CHECK(options.overrides.at("NET_DEVICES") == "mlx5_0:1");
  CHECK(options.overrides.at("IB_GID_INDEX") == "3");
  CHECK(options.defaults.at("SOCKADDR_TLS_PRIORITY") == "rdmacm");
  CHECK(options.defaults.at("IB_PCI_RELAXED_ORDERING") == "no");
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
    return listed(plan_rails(transports, topology, resources, {})) +
           (transports.tcp ? " +tcp" : "") + (transports.shm ? " +shm" : "");
  };
  CHECK(with("") == "rc_mlx5@mlx5_0 +tcp +shm");
  CHECK(with("tcp,cuda_copy") == " +tcp");
  CHECK(with("tcp,cuda_copy,cuda_ipc") == " +tcp +shm");
  CHECK(with("sm,\\rc_verbs") == "rc_verbs@mlx5_0 +shm");
  CHECK(with("^rc,tcp") == "dc_mlx5@mlx5_0 +shm");
  CHECK(with("tcp", "ud") == "ud_verbs@mlx5_0");
}

TEST_CASE("UCX_TLS turns GPUDirect and CUDA IPC on and off as it does in UCX") {
  const auto with = [](std::string_view tls) {
    Transports transports;
    Resources resources = mellanox();
    resources.push_back({"cuda_copy", "cuda"});
    honour_ucx_tls(tls, transports, resources);
    const Topology topology = Topology::parse(R"({"cpu:0": [["mlx5_0"], []]})");
    return std::pair(plan_rails(transports, topology, resources, {}).rails.at(0).cuda,
                     transports.cuda_ipc);
  };
  CHECK(with("") == std::pair(true, true));
  CHECK(with("rc") == std::pair(false, false));
  CHECK(with("rc,cuda") == std::pair(true, true));
  CHECK(with("rc,cuda_copy") == std::pair(true, false));
  CHECK(with("^cuda_ipc") == std::pair(true, false));
  CHECK(with("^cuda") == std::pair(false, false));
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

TEST_CASE("a link prefers srd to ud") {
  const NodeInfo a = host("a", {{"ud", "a0"}, {"srd", "a0"}});
  const LinkPlan link = plan_link(a, host("b", {{"ud", "b0"}, {"srd", "b0"}}));
  CHECK(link.pairs.at(0).local.transport == "srd");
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

TEST_CASE("a node ranks cuda:N by CUDA's own numbers, whenever it has loaded the driver") {
  const Topology topology = Topology::parse(R"(<system>
      <cpu numaid="0"><pci busid="0000:1a:00.0" class="0x030200"/>
        <pci busid="0000:1b:00.0"><nic><net name="a0"/></nic></pci></cpu>
      <cpu numaid="1"><pci busid="0000:3a:00.0" class="0x030200"/>
        <pci busid="0000:3b:00.0"><nic><net name="a1"/></nic></pci></cpu></system>)");
  const NicChoice first{{"a0"}, {"a1"}};
  const NicChoice second{{"a1"}, {"a0"}};
  const auto early = published_matrix(topology, {"0000:3a:00.0"});
  CHECK(early.at("cuda:0") == second);
  CHECK_FALSE(early.contains("cuda:1"));

  NodeInfo late;
  late.matrix = published_matrix(topology, {});
  SegmentInfo segment;
  segment.name = "kv";
  segment.location = "cuda:0";
  const auto row = [&] {
    const SegmentInfo received = decode_segment(encode(segment));
    return late.matrix.at(ranked_location(late, received.location, received.bus_id));
  };
  CHECK(row() == first);
  segment.bus_id = "0000:3a:00.0";
  CHECK(row() == second);

  // A matrix file's numbers are already those of the process.
  late.matrix = published_matrix(Topology::parse(topology.to_json()), {"0000:3a:00.0"});
  CHECK(row() == first);
}

TEST_CASE("a segment takes the fastest path that is safe") {
  const NodeInfo owner = host("owner", {{"rc", "a0"}, {"dc", "a1"}});
  SegmentInfo heap;
  heap.keys = {{0, 1, "key"}, {1, 1, "key"}};
  SegmentInfo shared;
  SegmentInfo device;
  shared.arena_offset = 4096;
  device.location = "rocm:0";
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

  device.location = "cuda:0";
  for (const char* transport : {"shm", "tcp", "rc"})
    CHECK(path(device, transport) == Path::carried);
  CHECK(choose_path(Path::direct, owner, device, "tcp").path == Path::carried);
  device.keys = heap.keys;
  device.cuda_ipc.emplace();
  CHECK(path(device, "shm") == Path::mapped);
  CHECK(path(device, "rc") == Path::direct);
  CHECK(path(device, "tcp") == Path::carried);
  CHECK(choose_path(Path::carried, owner, device, "rc").path == Path::carried);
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
