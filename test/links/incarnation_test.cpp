// Two incarnations of one name: which of their links a disconnect or a new connection ends.

#include "links/hosts.hpp"

namespace farpoint::test {
namespace {

bool link_works(NodeProcess& process) {
  return error_of([&] { round_trip(process, 8, 1); }) == ok;
}

/// The peer "worker" has been killed, and its successor has connected to this process's node.
struct Restarted : Job {
  explicit Restarted(const Variant& chosen) : Job(chosen), node(options("owner")) {
    NodeProcess first(options("worker"));
    first.open("owner");
    const Endpoint ep = result(node.connect("worker"));
    killed = ep.peer();
    first.kill();
    REQUIRE(eventually([&] { return ep.status() != ok; }));
    successor.emplace(options("worker"));
    successor->open("owner");
  }

  Node node;
  Segment data = node.allocate("data", 8);
  farpoint::Peer killed;
  std::optional<NodeProcess> successor;
};

Variant each_kind_of_link() { return GENERATE(0, 1) == 0 ? tcp_carried() : shm_mapped(); }

TEST_CASE("disconnect spares the successor of a killed peer, and a second call cuts it",
          "[links]") {
  Restarted job(each_kind_of_link());
  CAPTURE(job.variant.family);
  result(job.node.disconnect("worker"));
  CHECK(link_works(*job.successor));
  result(job.node.disconnect("worker"));
  CHECK_FALSE(link_works(*job.successor));
}

TEST_CASE("disconnect cuts a successor to which this node has connected", "[links]") {
  Restarted job(each_kind_of_link());
  CAPTURE(job.variant.family);
  const Endpoint ep = result(job.node.connect("worker"));
  REQUIRE(ep.peer().incarnation != job.killed.incarnation);
  result(job.node.disconnect("worker"));
  CHECK(ep.status() != ok);
  CHECK_FALSE(link_works(*job.successor));
}

TEST_CASE("disconnecting from a Peer cuts exactly that incarnation", "[links]") {
  Restarted job(each_kind_of_link());
  CAPTURE(job.variant.family);
  SECTION("the killed one") {
    const Endpoint ep = result(job.node.connect("worker"));
    for (int call = 0; call < 2; ++call) result(job.node.disconnect(job.killed));
    CHECK(outcome(ep.notify("still here")) == ok);
    CHECK(link_works(*job.successor));
  }
  SECTION("the successor") {
    result(job.node.disconnect(identity_of(*job.successor)));
    CHECK_FALSE(link_works(*job.successor));
  }
}

TEST_CASE("a stale incarnation that connects does not cut its successor's link", "[links]") {
  // With clocks that differ, either of the two may seem the newer.
  const std::string starts_first = GENERATE("stale", "successor");
  const Job job(each_kind_of_link());
  CAPTURE(starts_first, job.variant.family);
  const Node node(job.options("owner"));
  const Segment data = node.allocate("data", 8);

  // The stale node is not in the store, like one that was stopped until its lease ran out.
  NodeOptions outside = job.options("worker");
  outside.rendezvous = "none";
  std::optional<NodeProcess> stale;
  if (starts_first == "stale") stale.emplace(outside);
  NodeProcess successor(job.options("worker"));
  if (!stale) stale.emplace(outside);

  successor.open("owner");
  const Endpoint ep = result(node.connect("worker"));
  stale->run([](ProcessState& state, const std::string& card) { state.node->introduce(card); },
             node.card());
  stale->open("owner");

  CHECK(link_works(successor));
  CHECK(outcome(ep.notify("still here")) == ok);
  CHECK(result(node.connect("worker")).peer().incarnation == identity_of(successor).incarnation);
}

}  // namespace
}  // namespace farpoint::test
