// Peers that load different versions of UCX.

#include <array>
#include <set>

#include "farpoint/ucp/context.hpp"
#include "faults/faults.hpp"
#include "membership/hosts.hpp"

namespace farpoint::test {
namespace {

TEST_ROLE("faults.other-version") {
  constexpr std::size_t size = 3 * MiB;
  const Pages pages(size + 8);
  const Bytes message = pattern(MiB, 2);
  Bytes into(MiB);
  const Node node({.name = args.at(0),
                   .rendezvous = args.at(2),
                   .transports = args.at(3),
                   .devices = args.at(4),
                   .path = parse_path(args.at(5)),
                   .timeout = scaled(30s)});
  const Segment own =
      args.at(6) == "heap" ? node.expose("data", pages.bytes()) : node.allocate("data", size + 8);
  parent.send(ucp::version());

  Endpoint ep;
  try {
    ep = result(node.connect(args.at(1)));
    const RemoteSegment remote = result(ep.open("data"));
    round_trip(ep, remote, size, 1);
    for (std::uint64_t count = 0; count < 10; ++count) {
      ensure(result(ep.fetch_add(remote.at(size), std::uint64_t{1})) == count, "atomics count");
    }
    parent.send("ok");
  } catch (const Error& error) {
    if (error.code() != errc::incompatible_peer) throw;
    parent.send(error.what());
  }
  if (parent.receive() != "messages") return;
  Request<> sent = ep.send(7, message);
  result(node.recv(7, into));
  result(sent);
  result(ep.notify("done"));
  result(node.next_notification());
  ensure(same(into, message) && has_pattern(own.bytes().first(size), 1), "the bytes arrived");
  parent.send("done");
  parent.expect("end");
}

/// The folder that holds the libraries of another version of UCX.
std::string other_ucx() { return environment("FARPOINT_TEST_OTHER_UCX"); }

/// Lets a node on each version of UCX use the other. Returns the versions, as `MAJOR.MINOR`, of the
/// nodes that got `incompatible_peer`.
std::set<std::string> refusals(const Variant& variant, const std::string& devices,
                               const std::array<Strings, 2>& prefixes) {
  const TempDir directory;
  const auto arguments = [&](const char* name, const char* peer) {
    return Strings{name,
                   peer,
                   directory.url(),
                   variant.row.transports,
                   devices,
                   variant.forced ? std::string(to_string(variant.path)) : "auto",
                   variant.backing == Backing::heap ? "heap" : "allocated"};
  };
  std::array peers{
      Peer("faults.other-version", {.args = arguments("a", "b"), .prefix = prefixes[0]}),
      Peer("faults.other-version", {.args = arguments("b", "a"),
                                    .env = {"LD_LIBRARY_PATH=" + other_ucx()},
                                    .prefix = prefixes[1]})};
  const std::array versions{peers[0].receive(), peers[1].receive()};
  REQUIRE(versions[0] != versions[1]);
  std::set<std::string> refused;
  for (std::size_t i = 0; i < peers.size(); ++i) {
    const std::string answer = peers.at(i).receive();
    if (answer == "ok") continue;
    refused.insert(versions.at(i).substr(0, versions.at(i).rfind('.')));
    CHECK_THAT(answer, contains(versions[0]) && contains(versions[1]));
  }
  if (refused.empty()) {
    for (Peer& peer : peers) peer.send("messages");
    for (Peer& peer : peers) peer.expect("done");
  }
  for (Peer& peer : peers) peer.send("end");
  for (Peer& peer : peers) peer.finish();
  return refused;
}

VARIANT_TEST("peers on different versions of UCX work together, or are told both versions",
             "[faults]", .feature = "failure", .rows = "shm,tcp") {
  if (other_ucx().empty()) not_applicable("FARPOINT_TEST_OTHER_UCX names no other UCX");
  const bool passes_through_ucx = variant.path == Path::direct;
  CHECK(refusals(variant, "lo", {}).size() == (passes_through_ucx ? 2 : 0));
  if (variant.family != "tcp") return;

  const TwoHosts hosts(Family::ipv4);
  // UCX 1.22 cannot unpack the keys of 1.13, which only the direct path needs.
  std::set<std::string> expected;
  if (variant.path == Path::direct) expected = {"1.22"};
  CHECK(refusals(variant, "eth0", {hosts.left.prefix(), hosts.right.prefix()}) == expected);
}

}  // namespace
}  // namespace farpoint::test
