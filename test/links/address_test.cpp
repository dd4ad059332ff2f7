// Where a node listens, what it advertises, and what a dialler reports when no address works.

#include <algorithm>

#include "base/text.hpp"
#include "links/hosts.hpp"
#include "links/mocks.hpp"

namespace farpoint::test {
namespace {

/// Returns the first of the words for a failed attempt that follows `address` in `message`.
std::string outcome_at(const std::string& message, const std::string& address) {
  const std::size_t start = message.find(address);
  std::size_t nearest = std::string::npos;
  std::string found;
  for (const std::string words : {"refused", "no answer", "another node"}) {
    if (const std::size_t at = message.find(words, start); at < nearest) {
      nearest = at;
      found = words;
    }
  }
  return found;
}

Error failure_to_connect(NodeProcess& user) {
  return thrown([&] {
    user.run(
        [](ProcessState& state) { result(state.node->connect("owner", {.timeout = scaled(1s)})); });
  });
}

TEST_CASE("a node with the default store listens on one port of loopback alone", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  const ScopedEnv default_store("XDG_RUNTIME_DIR", sites.directory.path());
  sites.owner_options.rendezvous = "";
  sites.owner_options.transports = GENERATE("tcp", "shm,tcp");
  sites.start_owner();
  const Strings sockets = listening_sockets(sites.owners);
  REQUIRE(sockets.size() == 1);
  CHECK_THAT(sockets[0], contains("127.0.0.1:"));
}

TEST_CASE("a node listens on one port, and opens UCX's only for a member whose path is direct",
          "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  sites.start();
  sites.check_both_ways();
  CHECK(listening_sockets(sites.owners).size() == 1);
  CHECK(listening_sockets(sites.users).size() == 1);

  sites.user.reset();
  sites.user_options.path = Path::direct;
  sites.start_user();
  sites.user->open("owner");
  round_trip(*sites.user, TwoSites::size, 2);
  CHECK(sites.user->run([](ProcessState& state) { return state.remote.path(); }) == Path::direct);
  CHECK(listening_sockets(sites.owners).size() > 1);
}

TEST_CASE("an owner that encrypts never opens UCX's port", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  sites.owner_options.encrypt = true;
  sites.user_options.path = Path::direct;
  sites.start();
  const Error error = thrown([&] {
    sites.user->open("owner");
    round_trip(*sites.user, KiB, 1);
  });
  CHECK(error.code() != ok);
  CHECK(mentions(error, "encrypt"));
  CHECK(listening_sockets(sites.owners).size() == 1);
}

TEST_CASE("a node that listens on one address is not reached at its others", "[links][netns]") {
  TwoSites sites;
  wire(sites.owners, "192.0.2.1/24", sites.users, "198.51.100.2/24");
  sites.owners.shell("ip address add 198.51.100.1/24 dev eth0");
  drop_incoming(sites.users);
  sites.owner_options.listen = "198.51.100.1:7400";
  sites.start();
  sites.check_both_ways();
  CHECK(listening_sockets(sites.owners) == Strings{"198.51.100.1:7400"});
}

TEST_CASE("an advertised host name is resolved by the node that dials", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  drop_incoming(sites.users);
  const TempDir files;
  write_file(files / "hosts", "198.51.100.1 pod-7.test\n");
  sites.users.run({"mount", "--bind", files / "hosts", "/etc/hosts"});
  sites.owner_options.advertise = "pod-7.test";
  sites.start();
  sites.check_both_ways();
  CHECK(std::ranges::any_of(sites.records(), [](const Store::Entry& entry) {
    return entry.value.find("pod-7.test") != std::string::npos;
  }));
}

TEST_CASE("nodes take the free ports of a range, until none is left", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  drop_incoming(sites.users);
  sites.owner_options.listen = ":7400-7401";
  NodeOptions neighbour = sites.owner_options;
  neighbour.name = "first";
  const NodeProcess first(neighbour, on_host(sites.owners));
  sites.start();
  sites.check_both_ways();
  CHECK_THAT(join(connected_sockets(sites.owners)), contains(":7401"));

  neighbour.name = "third";
  const Error error = thrown([&] { NodeProcess(neighbour, on_host(sites.owners)); });
  CHECK(mentions(error, "7400"));
  CHECK(mentions(error, "7401"));
  CHECK(mentions(error, "in use"));
}

TEST_CASE("a port that is in use is named in the error, and leaves the node's name free",
          "[links]") {
  const TcpJob job;
  const MockListener other_program;
  NodeOptions options = job.options("owner");
  options.listen = on_loopback(other_program.port());
  const Error error = thrown([&] { Node{options}; });
  CHECK(mentions(error, std::to_string(other_program.port())));
  CHECK(mentions(error, "in use"));
  CHECK(error_of([&] { Node{job.options("owner")}; }) == ok);
}

TEST_CASE("a restarted node takes its port again at once", "[links]") {
  const TcpJob job;
  const Node user(job.options("user"));
  NodeOptions options = job.options("owner");
  options.listen = on_loopback(free_port());
  for (int run = 0; run < 2; ++run) {
    NodeProcess owner(options);
    const Endpoint ep = result(user.connect("owner"));
    CHECK(ep.peer().incarnation == identity_of(owner).incarnation);
    // The side that closes first leaves its port in TIME_WAIT.
    owner.kill();
    REQUIRE(eventually([&] { return ep.status() != ok; }));
  }
}

TEST_CASE("when no address works, the error lists each one and what it did", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  drop_incoming(sites.users);
  sites.owners.add_rule("input", "tcp dport 7402 drop");
  NodeOptions options = sites.owner_options;
  options.name = "neighbour";
  options.listen = ":7403";
  const NodeProcess neighbour(options, on_host(sites.owners));
  sites.owner_options.advertise = "198.51.100.1:7401,198.51.100.1:7402,198.51.100.1:7403";
  sites.start();

  const Error error = failure_to_connect(*sites.user);
  const std::string message = error.what();
  CAPTURE(message);
  CHECK((error.code() == errc::unreachable || error.code() == errc::timed_out));
  CHECK(outcome_at(message, "198.51.100.1:7401") == "refused");
  CHECK(outcome_at(message, "198.51.100.1:7402") == "no answer");
  CHECK(outcome_at(message, "198.51.100.1:7403") == "another node");
}

TEST_CASE("a node is not mistaken for the one that had its name and address", "[links][netns]") {
  TwoSites sites;
  sites.join_directly();
  for (NodeOptions* options : {&sites.owner_options, &sites.user_options}) {
    options->rendezvous = "none";
    options->token = "shared by both incarnations";
  }
  sites.owner_options.listen = ":7400";
  sites.start();
  const auto introduce_owner = [&] {
    sites.user->run(
        [](ProcessState& state, const std::string& card) { state.node->introduce(card); },
        card_of(*sites.owner));
  };
  introduce_owner();
  sites.owner.reset();
  sites.start_owner();

  const Error error = failure_to_connect(*sites.user);
  CAPTURE(error.what());
  CHECK(outcome_at(error.what(), "198.51.100.1:7400") == "another node");

  introduce_owner();
  sites.user->open("owner");
  CHECK(sites.user->run([](ProcessState& state) { return state.ep.peer().incarnation; }) ==
        identity_of(*sites.owner).incarnation);
}

TEST_CASE("a bad value of listen, advertise or FARPOINT_ENCRYPT names the option", "[links]") {
  const TcpJob job;
  const auto check_refused = [](const NodeOptions& options, const std::string& option,
                                const std::string& value) {
    CAPTURE(value);
    const Error error = thrown([&] { Node{options}; });
    CHECK(error.code() == errc::invalid_argument);
    CHECK(mentions(error, option));
    CHECK(mentions(error, value));
  };
  for (const std::string value :
       {"127.0.0.1:port", "127.0.0.1:65536", "127.0.0.1:7401-7400", "127.0.0.1:7400-", "[::1"}) {
    NodeOptions options = job.options("owner");
    options.listen = value;
    check_refused(options, "listen", value);
  }
  for (const std::string value :
       {"127.0.0.1:port", "127.0.0.1:65536", "127.0.0.1:7400-7401", "[::1"}) {
    NodeOptions options = job.options("owner");
    options.advertise = "127.0.0.1:7400," + value;
    check_refused(options, "advertise", value);
  }
  const ScopedEnv variable("FARPOINT_ENCRYPT", "perhaps");
  check_refused(job.options("owner"), "FARPOINT_ENCRYPT", "perhaps");
}

}  // namespace
}  // namespace farpoint::test
