// An owner that has few descriptors, and clients that come and go.

#include "links/hosts.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("an owner's descriptors stay flat while a client connects and disconnects", "[links]") {
  const TcpJob job;
  NodeProcess owner(job.options("owner"), {.prefix = permitted({"prlimit", "--nofile=1024"})});
  owner.create("data", 8);
  const Node user(job.options("user"));
  const auto descriptors = [&] { return usage_of(owner.process().pid()).descriptors; };
  const auto visit = [&](std::uint64_t round) {
    const Endpoint ep = result(user.connect("owner"));
    round_trip(ep, result(ep.open("data")), 8, round);
    result(user.disconnect("owner"));
  };
  visit(0);
  const std::int64_t before = descriptors();
  std::int64_t most = 0;
  for (std::uint64_t round = 1; round < repeats(600); ++round) {
    visit(round);
    if (round % 20 == 0) most = std::max(most, descriptors());
  }
  // The owner may not yet have closed the last few connections.
  CHECK(most < before + 16);
  CHECK(eventually([&] { return descriptors() <= before; }));
}

TEST_CASE("an owner with few descriptors serves again after 50 clients came at once", "[links]") {
  // The lower limit has no room for all of them.
  const std::size_t limit = GENERATE(128, 48);
  CAPTURE(limit);
  const TcpJob job;
  NodeProcess owner(
      job.options("owner"),
      {.prefix = permitted({"prlimit", "--nofile=" + std::to_string(limit)}), .capture = true});
  owner.create("data", MiB);
  set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
  {
    std::vector<Node> clients;
    for (int i = 0; i < 50; ++i) clients.emplace_back(job.options("client" + std::to_string(i)));
    std::vector<Request<Endpoint>> requests;
    const Duration timeout = limit == 128 ? scaled(default_timeout) : 500ms;
    for (const Node& client : clients) {
      requests.push_back(client.connect("owner", {.timeout = timeout}));
    }
    std::size_t served = 0;
    for (Request<Endpoint>& request : requests) served += outcome(request) == ok ? 1 : 0;
    CAPTURE(served);
    CHECK((served == clients.size()) == (limit == 128));
  }

  const Node user(job.options("user"));
  const Endpoint ep = result(user.connect("owner"));
  round_trip(ep, result(ep.open("data")), MiB, 1);
  CHECK(owner.holds(pattern(MiB, 1)));
}

}  // namespace
}  // namespace farpoint::test
