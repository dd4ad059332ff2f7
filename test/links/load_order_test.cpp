// A program that loads UCX before Farpoint, as one linked with MPI may, survives its peers' deaths.
//
// FARPOINT_TEST_KILLS and FARPOINT_TEST_KILL_SEED set the number of kills and their moments.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <random>

#include "base/text.hpp"
#include "links/hosts.hpp"

namespace farpoint::test {
namespace {

/// A client is killed `delay` after it has begun to connect, or after it has connected.
struct KillMoment {
  bool connected = true;
  Duration delay{};
};

void run_client(Channel& killer, const Strings& args) {
  const Node node({.rendezvous = args.at(0),
                   .transports = "tcp",
                   .devices = "lo",
                   .path = parse_path(args.at(1)),
                   .timeout = scaled(30s)});
  Bytes block(MiB);
  killer.send("connecting");
  const Deadline began = Clock::now();
  const Endpoint ep = result(node.connect("owner"));
  const RemoteSegment data = result(ep.open("data"));
  ROLE_CHECK(data.path() == parse_path(args.at(2)));
  // The first transfer is part of connecting, since the direct path makes its lane only then.
  result(ep.get(std::span(block).first(8), data.at(0)));
  killer.send_value(Clock::now() - began);
  for (int round = 0; round < 100'000; ++round) {
    result(ep.put(block, data.at(0)));
    result(ep.get(block, data.at(0)));
    result(ep.fetch_add(data.at(0), std::uint64_t{1}));
  }
}

// For each KillMoment it starts and kills one client, and answers with the time that the client
// took to connect. It forks them, because a new program can take half a second to load UCX.
TEST_ROLE("links.killer") {
  while (const auto message = parent.next()) {
    KillMoment moment;
    std::string_view bytes = *message;
    call::read(bytes, moment);
    std::array<int, 2> ends{};
    ROLE_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    const pid_t pid = fork();
    ROLE_CHECK(pid >= 0);
    Channel other{Fd(ends.at(pid == 0 ? 0 : 1))};
    close(ends.at(pid == 0 ? 1 : 0));
    if (pid == 0) {
      run_client(other, args);
      _exit(0);
    }
    other.expect("connecting");
    const Duration took = moment.connected ? other.receive_value<Duration>() : Duration();
    std::this_thread::sleep_for(moment.delay);
    kill(pid, SIGKILL);
    int status = 0;
    ROLE_CHECK(waitpid(pid, &status, 0) == pid && WIFSIGNALED(status) &&
               WTERMSIG(status) == SIGKILL);
    parent.send_value(took);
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
  Peer killer("links.killer", {.args = {job.directory.url(), std::string(to_string(chosen)),
                                        std::string(to_string(expected))}});
  const auto kill_client = [&](const KillMoment& moment) {
    killer.send_value(moment);
    return killer.receive_value<Duration>();
  };
  // A busy machine can hold up any one client, and most kills would then come too late.
  Duration connecting = Duration::max();
  for (int client = 0; client < 5; ++client) connecting = std::min(connecting, kill_client({}));
  const std::int64_t descriptors = usage_of(owner.pid()).descriptors;

  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> fraction;
  for (std::uint64_t count = 0; count < kills; ++count) {
    // Two of three clients die while they connect, and the third while it transfers.
    const bool connected = count % 3 == 2;
    const auto delay = (connected ? Duration(3ms) : connecting) * fraction(random);
    const std::string failure = message_of([&] {
      kill_client({connected, std::chrono::duration_cast<Duration>(delay)});
    });
    INFO("kill " << count << " of seed " << seed << ": " << failure << "\n" << owner.err());
    REQUIRE(owner.running());
    REQUIRE(failure.empty());
  }

  // This one has to be served before it dies.
  kill_client({});
  killer.finish();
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
