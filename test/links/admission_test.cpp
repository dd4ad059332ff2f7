// A node lets in only those who prove that they hold its secret, and who speak its version.

#include <algorithm>

#include "links/hosts.hpp"
#include "links/mocks.hpp"
#include "transfer/wire/checksummed_json.hpp"
#include "transfer/wire/greeting.hpp"

namespace farpoint::test {
namespace {

using detail::Challenge;
using detail::Credential;
using detail::Greeting;
using detail::Proof;
using detail::Verdict;

/// How long a node waits for a new connection to prove itself.
constexpr Duration handshake_deadline = 3s;

/// An owner whose port the test knows. Members reach it through the relay.
struct Guarded : TcpJob {
  explicit Guarded(const PeerOptions& process = {}) : owner(owner_options(), process) {
    owner.create("data", KiB);
  }

  NodeOptions owner_options() const {
    NodeOptions made = options("owner");
    made.listen = on_loopback(port);
    made.advertise = on_loopback(relay.port());
    return made;
  }

  Greeting greeting(Credential credential = Credential::key) {
    return {.credential = credential, .target = identity_of(owner).incarnation};
  }

  /// The owner cannot dial this node, so only the owner's own port can let it in.
  Node member() const {
    NodeOptions made = options("member");
    made.advertise = on_loopback(free_port());
    return Node(made);
  }

  void check_serves(const Node& node) {
    const Endpoint ep = result(node.connect("owner"));
    round_trip(ep, result(ep.open("data")), KiB, 1);
    CHECK(owner.holds(pattern(KiB, 1)));
  }

  std::uint16_t port = free_port();
  Relay relay{port};
  NodeProcess owner;
};

std::string garbage(std::size_t size) {
  const Bytes bytes = pattern(size, 7);
  return {reinterpret_cast<const char*>(bytes.data()), size};
}

TEST_CASE("a client that sends garbage is closed, and is told nothing", "[links]") {
  Guarded job;
  const std::string request =
      "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: text/plain\r\n\r\n";
  for (const std::string& bytes : {request, std::string(KiB, '\0'), garbage(MiB)}) {
    const MockSocket client(job.port);
    client.send(bytes);
    CHECK(client.receive_rest().empty());
  }
  job.check_serves(job.member());
}

TEST_CASE("a client with a wrong proof gets no proof in return, and is closed", "[links]") {
  Guarded job;
  for (const std::string& proof : {garbage(sizeof(Proof)), std::string(sizeof(Proof), '\0')}) {
    const MockSocket client(job.port);
    client.send_value(job.greeting());
    REQUIRE(client.receive_value<Challenge>().verdict == Verdict::proceed);
    client.send(proof);
    CHECK(client.receive_rest() == std::string(sizeof(Proof), '\0'));
  }
  job.check_serves(job.member());
}

TEST_CASE("a client that offers no secret, or one that the node lacks, gets only the verdict",
          "[links]") {
  Guarded job;
  for (const auto& [credential, verdict] :
       {std::pair(Credential::none, Verdict::proceed), {Credential::token, Verdict::no_token}}) {
    const MockSocket client(job.port);
    client.send_value(job.greeting(credential));
    CHECK(client.receive_value<Challenge>().verdict == verdict);
    client.send(garbage(sizeof(Proof)));
    CHECK(client.receive_rest().empty());
  }
}

TEST_CASE("a recorded connection opens nothing when it is played again", "[links]") {
  Guarded job;
  job.check_serves(job.member());
  const std::string recording = job.relay.recorded(Relay::to_listener);
  REQUIRE(recording.size() > sizeof(Greeting) + sizeof(Proof) + KiB);
  job.owner.run([](ProcessState& state) { fill_pattern(state.bytes(), 2); });

  const MockSocket client(job.port);
  client.send(recording.substr(0, sizeof(Greeting)));
  REQUIRE(client.receive_value<Challenge>().verdict == Verdict::proceed);
  client.send(recording.substr(sizeof(Greeting), sizeof(Proof)));
  CHECK(client.receive_value<Proof>() == Proof{});
  client.send(recording.substr(sizeof(Greeting) + sizeof(Proof)));
  CHECK(client.receive_rest().empty());
  CHECK(job.owner.holds(pattern(KiB, 2)));
}

/// A mock listener that a node has dialled, and whose turn it is to answer the greeting.
struct DialledMock {
  DialledMock() { socket.receive_value<Greeting>(); }

  static NodeOptions options() {
    NodeOptions options = TcpJob().storeless("user");
    options.token = "secret";
    return options;
  }

  Node user{options()};
  MockListener listener;
  Request<Endpoint> request = user.connect(on_loopback(listener.port()));
  MockSocket socket = listener.accept(scaled(default_timeout)).value();
};

TEST_CASE("a listener that returns the dialler's own proof is refused, and is sent no more",
          "[links]") {
  DialledMock dialled;
  dialled.socket.send_value(Challenge{});
  dialled.socket.send_value(dialled.socket.receive_value<Proof>());
  CHECK(outcome(dialled.request) == errc::unauthorized);
  CHECK(dialled.socket.receive_rest().empty());
}

TEST_CASE("a client of another version is told the node's version, and is closed", "[links]") {
  Guarded job;
  const MockSocket client(job.port);
  Greeting greeting = job.greeting();
  ++greeting.version;
  client.send_value(greeting);
  const auto challenge = client.receive_value<Challenge>();
  CHECK(challenge.verdict == Verdict::other_version);
  CHECK(challenge.version == detail::wire_version);
  CHECK(client.receive_rest().empty());
}

TEST_CASE("a listener of another version gives incompatible_peer", "[links]") {
  DialledMock dialled;
  dialled.socket.send_value(Challenge{.version = 987654, .verdict = Verdict::other_version});
  const Error error = failure(dialled.request);
  CHECK(error.code() == errc::incompatible_peer);
  CHECK(mentions(error, "987654"));
}

TEST_CASE("a node of release 0.1.0 gives incompatible_peer at once", "[links][netns]") {
  // The first line is the key of a node's record, a space and the record.
  const std::string records = read_file(source_path("test/formats/1/records.txt"));
  const std::string key = records.substr(0, records.find(' '));
  const std::size_t start = records.find(',') + 1;
  const std::string members = records.substr(start, records.find("\"wire_version\"") - start);

  TwoSites sites;
  const auto store = open_store(sites.directory.url());
  REQUIRE(store->put_if_absent(key, detail::with_checksum(members + R"("wire_version":1})"),
                               store->grant(scaled(hang_limit))));
  sites.start_user();
  const Deadline began = Clock::now();
  const Error error = thrown([&] { sites.user->open("decode"); });
  CHECK(error.code() == errc::incompatible_peer);
  CHECK(mentions(error, "version"));
  CHECK(milliseconds(Clock::now() - began) < milliseconds(scaled(2s)));
}

TEST_CASE("a thousand idle connections keep no member out, and are closed at their deadline",
          "[links]") {
  const bool greet = GENERATE(false, true);
  CAPTURE(greet);
  set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
  Guarded job({.prefix = permitted({"prlimit", "--nofile=1024"})});
  const Node member = job.member();
  const Greeting greeting = job.greeting();
  const auto descriptors = [&] { return usage_of(job.owner.process().pid()).descriptors; };
  const std::int64_t before = descriptors();

  std::vector<MockSocket> idle;
  Deadline last_came;
  for (int i = 0; i < 1000; ++i) {
    last_came = Clock::now();
    idle.emplace_back(job.port);
    if (greet) idle.back().send_value(greeting);
  }
  job.check_serves(member);
  // The member has not had to wait for the deadline to make room.
  CHECK(milliseconds(Clock::now() - last_came) < milliseconds(scaled(handshake_deadline / 2)));

  // The node may close older connections early to make room, but the newest has its full time.
  REQUIRE(eventually([&] { return idle.back().closed(); }));
  const double lasted = milliseconds(Clock::now() - last_came);
  CHECK(lasted >= milliseconds(handshake_deadline));
  CHECK(lasted < milliseconds(handshake_deadline + scaled(2s)));
  CHECK(eventually([&] { return std::ranges::all_of(idle, &MockSocket::closed); }, 2s));
  result(member.disconnect("owner"));
  CHECK(eventually([&] { return descriptors() <= before; }));
}

}  // namespace
}  // namespace farpoint::test
