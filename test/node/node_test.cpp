#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

VARIANT_TEST("the user may start before the owner", "[node]", .feature = "connect",
             .except = "self", .paths = "first") {
  const Job job(variant);
  const Node node(job.options("user"));
  Request<Endpoint> connecting = node.connect("owner");
  CHECK_FALSE(connecting.wait_for(20ms));

  NodeOptions options = job.options("owner");
  options.metadata = std::string("rank\0\xff", 6);
  NodeProcess owner(options);
  const Endpoint ep = result(connecting);
  CHECK(ep.peer().name == "owner");
  CHECK(ep.peer().pid == owner.process().pid());
  CHECK(ep.peer().host == node.self().host);
  CHECK(ep.peer().metadata == options.metadata);
  CHECK(ep.peer().incarnation ==
        owner.run([](ProcessState& state) { return state.node->self().incarnation; }));

  Request<RemoteSegment> opening = ep.open("data");
  owner.create("data", 8);
  CHECK(outcome(ep.put(pattern(8, 1), job.checked(result(opening)).at(0))) == ok);
  CHECK(outcome(ep.flush()) == ok);
  CHECK(owner.holds(pattern(8, 1)));
}

TEST_CASE("the error for a missing peer names the peer and the store", "[node]") {
  const Job job;
  const Node node(job.options("user"));
  const Error error = failure(node.connect("decode", {.timeout = scaled(200ms)}));
  CHECK(error.code() == errc::not_found);
  CHECK(mentions(error, "decode"));
  CHECK(mentions(error, job.directory.url()));
}

TEST_CASE("nodes with no options meet on the fastest path", "[node]") {
  const std::string store = GENERATE("", "mem://no-options");
  const Node owner({.rendezvous = store});
  const Node user({.rendezvous = store});
  CHECK(owner.self().name != user.self().name);
  CHECK(owner.self().pid == getpid());
  const Segment segment = owner.allocate("data", 8);
  for (const Node* node : {&user, &owner}) {
    const Endpoint ep = result(node->connect(owner.self().name));
    const RemoteSegment data = result(ep.open("data"));
    CHECK(data.path() == Path::mapped);
    CHECK(data.route().transport == (node == &owner ? "self" : "shm"));
    CHECK_FALSE(data.route().reason.empty());
    CHECK(result(ep.fetch_add(data.at(0), std::uint64_t{1})) == (node == &owner ? 1 : 0));
  }
}

TEST_CASE("peers with no transport in common are unreachable", "[node]") {
  Pair pair(shm_mapped());
  NodeOptions options = pair.options("stranger");
  options.transports = "self";
  const Error error = failure(Node(options).connect("owner", {.timeout = scaled(1s)}));
  CHECK(error.code() == errc::unreachable);
  CHECK(mentions(error, "owner"));
}

TEST_CASE("a damaged record is refused", "[node]") {
  const Job job(tcp_carried());
  const Node node(job.options("user"));
  const auto store = open_store(job.directory.url());
  std::set<std::string> known;
  const auto new_records = [&] {
    std::vector<Store::Entry> entries = job.records();
    std::erase_if(entries, [&](const auto& entry) { return !known.insert(entry.key).second; });
    return entries;
  };
  const auto damage = [&](std::vector<Store::Entry> entries) {
    REQUIRE_FALSE(entries.empty());
    for (Store::Entry& entry : entries) {
      entry.value.at(entry.value.size() / 2) ^= 1;
      REQUIRE(store->replace(entry.key, entry.value, store->grant(60s), entry.revision));
    }
  };

  const Node second(job.options("second"));
  new_records();
  NodeProcess owner(job.options("owner"));
  const auto of_node = new_records();
  const Endpoint ep = result(node.connect("owner"));
  owner.create("data", 64);
  owner.run([](ProcessState& state) { result(state.segments.at("data").publish()); });

  owner.stop();  // A running owner would repair its records.
  damage(new_records());
  CHECK(outcome(ep.open("data")) == errc::bad_record);
  damage(of_node);
  CHECK(outcome(second.connect("owner", {.timeout = scaled(500ms)})) == errc::bad_record);
  owner.resume();
  CHECK(owner.holds(Bytes(64)));
}

TEST_CASE("input at a limit works, and past it is refused", "[node]") {
  const Job job;
  const std::string longest(limits::name_size, 'n');
  const std::string too_long = longest + "n";
  NodeOptions options = job.options(too_long);
  CHECK(thrown([&] { Node{options}; }).code() == errc::too_large);
  options.name = longest;
  options.metadata.assign(limits::metadata_size + 1, '\xff');
  CHECK(thrown([&] { Node{options}; }).code() == errc::too_large);
  options.metadata.pop_back();

  const Node owner(options);
  const Segment segment = owner.allocate(longest, 8);
  const Node user(job.options("user"));
  const Endpoint ep = result(user.connect(longest));
  const RemoteSegment data = result(ep.open(longest));
  CHECK((ep.peer().metadata == options.metadata));
  CHECK(thrown([&] { std::ignore = owner.allocate(too_long, 8); }).code() == errc::too_large);
  CHECK(outcome(user.connect(too_long)) == errc::too_large);
  CHECK(outcome(ep.open(too_long)) == errc::too_large);

  const std::string payload(limits::notification_size + 1, 'x');
  CHECK(outcome(ep.notify(payload)) == errc::too_large);
  CHECK(outcome(ep.put(pattern(8, 1), data.at(0), {.notify = payload})) == errc::too_large);

  Bytes local = pattern(8, 1);
  const std::vector<std::uint64_t> offsets(limits::batch_blocks + 1);
  CHECK(thrown([&] {
          Batch batch;
          batch.add(user.register_memory(local), data, 1, offsets, offsets);
          result(ep.put(batch));
        }).code() == errc::too_large);
  CHECK(same(segment.bytes(), Bytes(8)));
}

TEST_CASE("a bad option is refused with an error that names it", "[node]") {
  const Job job(tcp_carried());
  const auto refusal = [&](auto member, const auto& value) {
    NodeOptions options = job.options("user");
    options.*member = value;
    return thrown([&] { Node{options}; });
  };
  const auto check = [&](auto member, const std::string& value, errc code,
                         const std::string& word) {
    CAPTURE(value);
    const Error error = refusal(member, value);
    CHECK(error.code() == code);
    CHECK(mentions(error, word));
  };
  check(&NodeOptions::transports, "tcp,warp", errc::invalid_argument, "warp");
  check(&NodeOptions::devices, "lo,absent7", errc::not_found, "absent7");
  check(&NodeOptions::rendezvous, "gopher://job", errc::invalid_argument, "gopher");
  check(&NodeOptions::topology, job.directory / "absent.xml", errc::not_found, "absent.xml");
  check(&NodeOptions::name, "\xff\xfe", errc::invalid_argument, "UTF-8");
  CHECK(refusal(&NodeOptions::timeout, -1s).code() == errc::invalid_argument);
  CHECK(refusal(&NodeOptions::lease, 0s).code() == errc::invalid_argument);
  CHECK(job.records().empty());

  for (const Path path : {Path::automatic, Path::mapped, Path::direct, Path::carried}) {
    CHECK(parse_path(to_string(path)) == path);
  }
}

TEST_CASE("environment variables supply the options that the program leaves unset", "[node]") {
  const Job job(tcp_carried());
  NodeProcess child(
      std::nullopt,
      {.env = {"FARPOINT_NAME=from-environment", "FARPOINT_RENDEZVOUS=" + job.directory.url(),
               "FARPOINT_TRANSPORTS=tcp", "FARPOINT_DEVICES=lo", "FARPOINT_PATH=direct",
               "FARPOINT_TIMEOUT=300ms", "FARPOINT_LOG=debug"},
       .capture = true});
  NodeOptions both = job.options("user");
  both.transports = "shm,tcp";
  const Node node(both);
  const Segment segment = node.allocate("data", 8);
  const auto describe = [](ProcessState& state, const NodeOptions& options) {
    state.node.emplace(options);
    const OperationOptions patient{.timeout = scaled(30s)};
    const Route route =
        result(result(state.node->connect("user", patient)).open("data", patient)).route();
    return state.node->self().name + " " + route.transport + " " +
           std::string(to_string(route.path)) +
           (route.rails.empty() ? "" : " " + route.rails[0].local_device);
  };

  CHECK(child.run(describe, NodeOptions{}) == "from-environment tcp direct lo");
  CHECK(child.run([](ProcessState& state) { return state.node->connect("nobody").wait_for(20s); }));
  CHECK_FALSE(child.process().err().empty());
  CHECK(child.run(describe,
                  NodeOptions{.name = "own", .transports = "shm", .path = Path::automatic}) ==
        "own shm mapped");
}

TEST_CASE("a bad environment variable is refused with an error that names it", "[node]") {
  const Job job;
  for (const auto& [variable, value] : {std::pair{"FARPOINT_PATH", "fastest"},
                                        {"FARPOINT_TIMEOUT", "soon"},
                                        {"FARPOINT_TIMEOUT", "-2s"},
                                        {"UCX_IB_GID_INDEX", "4294967296"},
                                        {"FARPOINT_TRANSPORTS", "warp"}}) {
    const ScopedEnv set(variable, value);
    const Error error = thrown([&] { Node({.rendezvous = job.directory.url(), .devices = "lo"}); });
    CHECK(error.code() == errc::invalid_argument);
    CHECK(mentions(error, variable));
    CHECK(mentions(error, value));
  }
}

TEST_CASE("an empty handle throws", "[node]") {
  CHECK(thrown([] { std::ignore = Endpoint().flush(); }).code() == errc::invalid_argument);
  CHECK(thrown([] { Endpoint().fence(); }).code() == errc::invalid_argument);
  CHECK(thrown([] { Segment().bytes(); }).code() == errc::invalid_argument);
  CHECK(thrown([] { Memory().bytes(); }).code() == errc::invalid_argument);
  CHECK(thrown([] { RemoteSegment().size(); }).code() == errc::invalid_argument);
}

template <class T>
std::shared_ptr<void> boxed(T handle) {
  return std::make_shared<T>(std::move(handle));
}

/// Returns one handle of each kind from a new node. The node has a put to `owner` in flight, and
/// `owner` has opened its segment.
std::array<std::shared_ptr<void>, 5> busy_handles(const NodeOptions& options, Pair& pair,
                                                  Bytes& block) {
  const Node node(options);
  const Segment segment = node.allocate("own", 64);
  pair.owner.open(options.name, "own");
  const Endpoint ep = result(node.connect("owner"));
  const RemoteSegment data = result(ep.open("data"));
  const Memory memory = node.register_memory(block);
  Batch batch;
  batch.add(block, data.at(0));
  return {boxed(node), boxed(ep), boxed(std::pair(data, batch)), boxed(std::pair(segment, memory)),
          boxed(ep.put(batch, {.notify = options.name}))};
}

VARIANT_TEST("handles may be destroyed in any order, and posted work still arrives",
             "[node][threads]", .feature = "lifetime", .rows = "shm,tcp",
             .paths = "first,tcp direct") {
  Pair pair(variant, 256 * KiB);
  std::array<std::size_t, 5> order{0, 1, 2, 3, 4};
  constexpr std::size_t orders = 120;  // The rounds after these destroy all at once.
  for (std::size_t round = 1; round <= orders + 12; ++round) {
    std::ranges::next_permutation(order);
    // A node with a tcp rail is slow to start, so on tcp only a sample of the orders runs.
    if (round % (variant.family == "tcp" ? 11 : 1) != 0) continue;
    CAPTURE(round);
    Bytes block = pattern(256 * KiB, round);
    const std::string name = "brief" + std::to_string(round);
    auto handles = busy_handles(pair.options(name), pair, block);
    if (round > orders) {
      in_parallel(handles.size(), [&](std::size_t i) { handles.at(i).reset(); });
    }
    for (const std::size_t i : order) handles.at(i).reset();
    REQUIRE(pair.next_notification() == name);
    REQUIRE(pair.holds(block));
    REQUIRE(eventually([&] { return pair.node.peers().size() == 1; }));
  }
}

TEST_CASE("a segment, request or endpoint keeps its node running", "[node]") {
  Pair pair(tcp_carried());
  const Segment segment = Node(pair.options("holder")).allocate("data", 8);
  Request<Notification> next = Node(pair.options("listener")).next_notification();
  const Endpoint ep = result(Node(pair.options("caller")).connect("holder"));
  CHECK(result(ep.swap(result(ep.open("data")).at(0), std::uint64_t{1})) == 0);
  CHECK(outcome(result(pair.node.connect("listener")).notify("hello")) == ok);
  CHECK(result(next).payload == "hello");
}

}  // namespace
}  // namespace farpoint::test
