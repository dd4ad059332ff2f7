// The decisions of the data plane, tested on made-up machines.

#include "base/text.hpp"
#include "support/test.hpp"
#include "transfer/memory/segment_access.hpp"
#include "transfer/rail/link_plan.hpp"
#include "transfer/rail/rail_plan.hpp"
#include "transfer/shm/ring.hpp"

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

RailPlans plan(std::string_view transports, const Resources& resources = mellanox(),
               RailWishes wishes = {}) {
  return plan_rails(Transports::parse(transports),
                    Topology::parse(R"({"cpu:0": [["mlx5_0"], ["mlx5_1"]]})"), wishes, resources);
}

std::string listed(const RailPlans& plans) {
  std::vector<std::string> rails;
  for (const RailPlan& rail : plans.rails) rails.push_back(rail.ucx_transport + "@" + rail.device);
  return join(rails, " ");
}

TEST_CASE("a node opens the best transport of each device, and one tcp rail") {
  CHECK(listed(plan("")) == "rc_mlx5@mlx5_0 rc_verbs@mlx5_1 tcp@lo");
  CHECK(listed(plan("RC_V")) == "rc_verbs@mlx5_0 rc_verbs@mlx5_1");
  CHECK(listed(plan("dc, ud")) == "dc_mlx5@mlx5_0 ud_verbs@mlx5_0");
  CHECK(listed(plan("shm")) == "posix@memory");
  CHECK(listed(plan("shm,tcp")) == "tcp@lo");
  CHECK(listed(plan("shm,tcp", mellanox(), {.direct = true})) == "tcp@lo posix@memory");
  CHECK(plan("").warning.empty());
}

TEST_CASE("a chosen transport is there or an error, and falling back to tcp warns") {
  const Resources plain{{"tcp", "lo"}};
  CHECK(error_of([&] { plan("rc,tcp", plain); }) == errc::not_found);
  CHECK_THAT(message_of([&] { plan("rc", plain); }), contains("mlx5_0"));
  CHECK(listed(plan("", plain)) == "tcp@lo");
  CHECK_THAT(plan("", plain).warning, contains("falling back to tcp"));
}

TEST_CASE("an rc rail wires up over tcp and brings no ud along") {
  const ucp::ContextOptions options = context_options(plan("rc").rails.at(0), 3, mellanox());
  CHECK(options.overrides.at("TLS") == "\\rc_mlx5,tcp:aux");
  CHECK(options.overrides.at("NET_DEVICES") == "mlx5_0:1,lo");
  CHECK(options.overrides.at("IB_GID_INDEX") == "3");
}

TEST_CASE("a rail gets the workarounds for its own transport") {
  const auto defaults = [](const RailPlan& rail) { return context_options(rail, {}, {}).defaults; };
  const ucp::Config rc = defaults(plan("rc").rails.at(0));
  CHECK(rc.at("KEEPALIVE_INTERVAL") == "2000000000s");
  CHECK(rc.at("TCP_MAX_POLL") == "1");
  CHECK(defaults(plan("tcp").rails.at(0)).at("KEEPALIVE_INTERVAL") == "1s");
  CHECK(defaults({"ud", "rxe0", "ud_verbs", 1, ""}).at("UD_VERBS_ETH_DGID_CHECK") == "n");
  CHECK_FALSE(defaults(plan("ud").rails.at(0)).contains("UD_VERBS_ETH_DGID_CHECK"));
}

TEST_CASE("UCX_TLS narrows the transports that the user has left open") {
  const auto with = [](std::string_view tls, std::string_view chosen = "") {
    Transports transports = Transports::parse(chosen);
    Resources resources = mellanox();
    honour_ucx_tls(tls, transports, resources);
    const Topology topology = Topology::parse(R"({"cpu:0": [["mlx5_0"], []]})");
    return listed(plan_rails(transports, topology, {}, resources)) +
           (transports.shm ? " +shm" : "");
  };
  CHECK(with("") == "rc_mlx5@mlx5_0 tcp@lo +shm");
  CHECK(with("tcp,cuda_copy") == "tcp@lo");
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

std::string describe(const RailPair& pair) { return pair.local.device + ">" + pair.remote.device; }

TEST_CASE(
    "a link tries RDMA before tcp, rails of equal index first, and another host's loopback never") {
  const NodeInfo a = host("a", {{"tcp", "lo"}, {"tcp", "eth0"}, {"rc", "a0"}, {"rc", "a1"}});
  NodeInfo b = host("b", {{"rc", "b0"}, {"rc", "b1"}, {"tcp", "lo"}, {"tcp", "eth1"}});
  const LinkPlan far = plan_link(a, b);
  std::vector<std::string> pairs(far.pairs.size());
  std::ranges::transform(far.pairs, pairs.begin(), describe);
  CHECK(join(pairs, " ") == "a0>b0 a1>b1 a0>b1 a1>b0 eth0>eth1");
  CHECK(far.local_transport.empty());

  b.place = a.place;
  CHECK(plan_link(a, b).local_transport == "shm");
  CHECK(plan_link(a, a).local_transport == "self");
  CHECK_THAT(message_of([&] {
               plan_link(a, host("c", {{"tcp", "lo"}}));
             }),
             contains("share no loopback"));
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
      names.push_back(describe(*alive[i]));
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
