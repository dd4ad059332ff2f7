// A program that loads UCX before Farpoint, as one linked with MPI may, survives its peers' deaths.
//
// FARPOINT_TEST_KILLS and FARPOINT_TEST_KILL_SEED set the number of kills and their moments.

#include <random>

#include "base/text.hpp"
#include "links/hosts.hpp"

namespace farpoint::test {
namespace {

TEST_ROLE("links.victim") {
  const Node node({.rendezvous = args.at(0),
                   .transports = "tcp",
                   .devices = "lo",
                   .path = parse_path(args.at(1)),
                   .timeout = scaled(30s)});
  Bytes block(MiB);
  parent.send("connecting");
  const Deadline began = Clock::now();
  const Endpoint ep = result(node.connect("owner"));
  const RemoteSegment data = result(ep.open("data"));
  ROLE_CHECK(data.path() == parse_path(args.at(2)));
  parent.send_value(Clock::now() - began);
  for (int round = 0; round < 100'000 && !parent.ready(); ++round) {
    result(ep.put(block, data.at(0)));
    result(ep.get(block, data.at(0)));
    result(ep.fetch_add(data.at(0), std::uint64_t{1}));
  }
}

/// Returns the paths of the UCX libraries that this process has loaded, for LD_PRELOAD.
std::string ucx_libraries() {
  const std::string maps = read_file("/proc/self/maps");
  Strings paths;
  for (const char* name : {"/libucp.so", "/libuct.so", "/libucs.so"}) {
    const std::size_t at = maps.find(name);
    REQUIRE(at != std::string::npos);
    const std::size_t start = maps.rfind(' ', at) + 1;
    paths.push_back(maps.substr(start, maps.find('\n', at) - start));
  }
  return join(paths, ":");
}

void check_survives_kills(Path chosen, Path expected) {
  const std::uint64_t kills = env_number("FARPOINT_TEST_KILLS", repeats(100));
  const std::uint64_t seed = env_number("FARPOINT_TEST_KILL_SEED", 1);
  allow(90s + kills * 1s);
  const TcpJob job;
  Process owner(
      {build_path("test/links/shared_owner")},
      {.env = {"LD_PRELOAD=" + ucx_libraries(), "FARPOINT_RENDEZVOUS=" + job.directory.url(),
               "FARPOINT_TRANSPORTS=tcp", "FARPOINT_DEVICES=lo"}});
  owner.wait_for_line("ready");
  REQUIRE_THAT(read_file("/proc/" + std::to_string(owner.pid()) + "/maps"),
               contains("/libfarpoint.so"));
  const PeerOptions victim{.args = {job.directory.url(), std::string(to_string(chosen)),
                                    std::string(to_string(expected))}};
  const auto time_to_connect = [&] {
    Peer client("links.victim", victim);
    client.expect("connecting");
    const auto took = client.receive_value<Duration>();
    client.finish();
    return took;
  };
  // The first client also waits for what the owner sets up only once.
  time_to_connect();
  const Duration connecting = time_to_connect();
  const std::int64_t descriptors = usage_of(owner.pid()).descriptors;

  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> fraction;
  for (std::uint64_t kill = 0; kill < kills; ++kill) {
    Peer client("links.victim", victim);
    client.expect("connecting");
    // Two of three clients die while they connect, and the third while it transfers.
    const bool transfers = kill % 3 == 2;
    if (transfers) client.receive();
    std::this_thread::sleep_for((transfers ? Duration(3ms) : connecting) * fraction(random));
    client.kill();
    if (!owner.running())
      FAIL("the owner died by kill " << kill << " of seed " << seed << "\n" << owner.err());
  }

  time_to_connect();
  CHECK(eventually([&] { return usage_of(owner.pid()).descriptors <= descriptors; }));
  owner.signal(SIGTERM);
  const int status = owner.wait();
  INFO(owner.err());
  CHECK(status == 0);
}

TEST_CASE("an owner that loaded UCX first survives clients that are killed", "[links][kills]") {
  check_survives_kills(Path::automatic, Path::carried);
}

TEST_CASE("an owner that loaded UCX first survives killed clients whose path is direct",
          "[links][kills]") {
  check_survives_kills(Path::direct, Path::direct);
}

}  // namespace
}  // namespace farpoint::test
