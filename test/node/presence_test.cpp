// `connect` and `open` with a timeout of zero.

#include "node/fixture.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

constexpr OperationOptions if_there{.timeout = 0s};

/// A request that waited for the name after all would outlast the test.
NodeOptions endless(NodeOptions options) {
  options.timeout = 1h;
  return options;
}

VARIANT_TEST("a zero timeout finds what is there, and waits for nothing else", "[node]",
             .feature = "connect", .except = "self", .paths = "first") {
  const Job job(variant);
  const Node node(endless(job.options("user")));
  const Error no_node = failure(node.connect("owner", if_there));
  CHECK(no_node.code() == errc::not_found);
  CHECK(mentions(no_node, "owner"));

  NodeProcess owner(job.options("owner"));
  const Endpoint ep = result(node.connect("owner", if_there));
  const Error no_segment = failure(ep.open("data", if_there));
  CHECK(no_segment.code() == errc::not_found);
  CHECK(mentions(no_segment, "data"));

  owner.create("data", 8);
  CHECK(outcome(ep.put(pattern(8, 1), job.checked(result(ep.open("data", if_there))).at(0))) == ok);
  CHECK(owner.holds(pattern(8, 1)));
}

TEST_CASE("a zero timeout waits for the answer of a slow peer", "[node]") {
  const Job job(tcp_carried());
  const Node node(endless(job.options("user")));
  NodeProcess owner(job.options("owner"));
  owner.create("data", 8);
  owner.stop();
  Request<Endpoint> connecting = node.connect("owner", if_there);
  CHECK_FALSE(connecting.wait_for(50ms));
  owner.resume();
  const Endpoint ep = result(connecting);

  owner.stop();
  Request<RemoteSegment> present = ep.open("data", if_there);
  Request<RemoteSegment> absent = ep.open("other", if_there);
  CHECK_FALSE(present.wait_for(50ms));
  CHECK_FALSE(absent.done());
  owner.resume();
  CHECK(result(present).size() == 8);
  CHECK(outcome(absent) == errc::not_found);
}

TEST_CASE("a zero timeout leaves the requests that wait for the same name alone", "[node]") {
  const Job job;
  const Node node(endless(job.options("user")));
  Request<Endpoint> connecting = node.connect("owner");
  CHECK(outcome(node.connect("owner", if_there)) == errc::not_found);
  const Node owner(job.options("owner"));
  const Endpoint ep = result(node.connect("owner", if_there));
  CHECK(outcome(connecting) == ok);

  Request<RemoteSegment> opening = ep.open("data");
  CHECK(outcome(ep.open("data", if_there)) == errc::not_found);
  const Segment segment = owner.allocate("data", 8);
  CHECK(outcome(ep.open("data", if_there)) == ok);
  CHECK(outcome(opening) == ok);
}

TEST_CASE("a zero timeout does not wait for a killed peer to restart", "[node]") {
  const Job job;
  const Node node(endless(job.options("user")));
  NodeOptions options = job.options("owner");
  options.lease = scaled(1s);
  NodeProcess owner(options);
  owner.kill();
  CHECK(outcome(node.connect("owner", if_there)) == errc::not_found);
}

TEST_CASE("a zero timeout tries a card or an address once", "[node]") {
  const Job job(tcp_carried());
  const auto alone = [&](const std::string& name, const std::string& listen) {
    NodeOptions options = endless(job.options(name));
    options.rendezvous = "none";
    options.listen = listen;
    options.token = "the token of this test";
    return Node(options);
  };
  const Node node = alone("user", "127.0.0.1");
  const std::string address = "127.0.0.1:" + std::to_string(free_port());
  CHECK(outcome(node.connect("owner", if_there)) == errc::not_found);
  CHECK(outcome(node.connect(address, if_there)) == errc::unreachable);

  const Node owner = alone("owner", address);
  CHECK(outcome(node.connect(address, if_there)) == ok);
  CHECK(outcome(owner.connect("user", if_there)) == ok);
  node.introduce(alone("gone", "127.0.0.1").card());
  CHECK(outcome(node.connect("gone", if_there)) == errc::unreachable);
}

}  // namespace
}  // namespace farpoint::test
