// What the network sees of a link, and what `encrypt` changes.

#include <cstring>

#include "links/hosts.hpp"
#include "links/mocks.hpp"
#include "membership/records.hpp"

namespace farpoint::test {
namespace {

constexpr const char* owner_name = "the-owners-name";
constexpr const char* user_name = "the-users-name";
constexpr const char* shared_token = "the-shared-token";

/// Two nodes between which every byte passes through the relay.
struct Relayed : TcpJob {
  static constexpr std::size_t size = 3 * MiB;

  /// `encrypting` is `owner`, `user`, `both` or `neither`.
  explicit Relayed(const std::string& encrypting)
      : owner(node_options(owner_name, encrypting == "owner" || encrypting == "both")),
        user(node_options(user_name, encrypting == "user" || encrypting == "both")) {
    owner.create("data", size);
  }

  NodeOptions node_options(const std::string& name, bool encrypt) const {
    NodeOptions made = options(name);
    made.encrypt = encrypt;
    made.token = shared_token;
    if (name == owner_name) made.listen = on_loopback(port);
    // Nothing listens where the user says it does, so the owner cannot dial past the relay.
    made.advertise = on_loopback(name == owner_name ? relay.port() : free_port());
    return made;
  }

  void open(const std::string& target = owner_name) {
    ep = result(user.connect(target));
    data = result(ep.open("data"));
  }

  std::uint16_t port = free_port();
  Relay relay{port};
  NodeProcess owner;
  Node user;
  Endpoint ep;
  RemoteSegment data;
};

/// Returns a node's key as bytes, and as the text that its record holds.
Strings key_forms(const Store::Entry& record) {
  const std::string field = R"("key":")";
  const std::size_t start = record.value.find(field) + field.size();
  return {detail::decode_node(record).info.key,
          record.value.substr(start, record.value.find('"', start) - start)};
}

TEST_CASE("the network never sees a key or a token, nor data or names if either node encrypts",
          "[links]") {
  const std::string encrypting = GENERATE("neither", "owner", "user");
  const std::string by = GENERATE("name", "address");
  CAPTURE(encrypting, by);
  Relayed job(encrypting);
  job.open(by == "name" ? owner_name : on_loopback(job.relay.port()));
  round_trip(job.ep, job.data, 64 * KiB, 1);
  result(job.ep.notify("the-notification"));
  job.owner.run([](ProcessState& state) {
    result(result(state.node->connect(user_name)).notify("the-answer"));
  });
  REQUIRE(job.relay.recorded(Relay::to_dialler).size() > 64 * KiB);

  const auto nodes = open_store(job.directory.url())->list("nodes/").entries;
  REQUIRE(nodes.size() == 2);
  for (const Store::Entry& record : nodes) {
    for (const std::string& key : key_forms(record)) CHECK_FALSE(job.relay.saw(key));
  }
  CHECK_FALSE(job.relay.saw(shared_token));

  const Bytes start = pattern(32, 1);
  const std::string data(reinterpret_cast<const char*>(start.data()), start.size());
  for (const std::string& text :
       Strings{data, "the-notification", "the-answer", owner_name, user_name}) {
    CAPTURE(text);
    CHECK(job.relay.saw(text) == (encrypting == "neither"));
  }
}

TEST_CASE("an encrypted link moves puts and gets of any size, and batches", "[links]") {
  Relayed job("both");
  job.open();
  // A TLS record holds at most 16 KiB.
  for (const std::size_t size :
       {std::size_t{1}, std::size_t{8}, 16 * KiB - 1, 16 * KiB, 16 * KiB + 1, MiB + 3, job.size}) {
    round_trip(job.ep, job.data, size, size);
  }
  CHECK(job.owner.holds(pattern(job.size, job.size)));

  const Bytes source = pattern(job.size, 1);
  Bytes expected = pattern(job.size, job.size);
  Bytes back(job.size);
  Bytes expected_back(job.size);
  Batch puts;
  Batch gets;
  for (std::size_t at = 0, length = 1; at + length <= job.size; at += length + 5, length += 37) {
    const auto block = std::span(source).subspan(at, length);
    const std::size_t there = job.size - at - length;
    puts.add(block, job.data.at(there));
    gets.add(std::span(back).subspan(at, length), job.data.at(there));
    copy_to(expected, there, block);
    copy_to(expected_back, at, block);
  }
  result(job.ep.put(puts));
  result(job.ep.flush());
  CHECK(job.owner.holds(expected));
  result(job.ep.get(gets));
  CHECK(same(back, expected_back));
}

TEST_CASE("an encrypted link carries atomics, long messages and notifications", "[links]") {
  Relayed job("both");
  job.open();
  CHECK(result(job.ep.fetch_add(job.data.at(8), std::uint64_t{5})) == 0);
  CHECK(result(job.ep.compare_swap(job.data.at(8), std::uint64_t{5}, std::uint64_t{9})) == 5);
  CHECK(result(job.ep.swap(job.data.at(8), std::uint64_t{1})) == 9);

  const Bytes message = pattern(2 * MiB + 1, 2);
  Request<> sent = job.ep.send(7, message);
  CHECK(job.owner.run([](ProcessState& state) {
    Bytes into(2 * MiB + 1);
    return result(state.node->recv(7, into)).size == into.size() && has_pattern(into, 2);
  }));
  CHECK(outcome(sent) == ok);

  const Bytes block = pattern(job.size, 3);
  const std::string note(100 * KiB, 'n');
  Request<> put = job.ep.put(block, job.data.at(0), {.notify = note});
  CHECK(job.owner.run([](ProcessState& state) {
    return result(state.node->next_notification()).payload == std::string(100 * KiB, 'n') &&
           has_pattern(state.bytes(), 3);
  }));
  CHECK(outcome(put) == ok);
}

TEST_CASE("a byte that the network alters fails an encrypted link, and does not land", "[links]") {
  Relayed job("both");
  job.open();
  job.owner.run([](ProcessState& state) { std::memset(state.bytes().data(), 1, Relayed::size); });
  Bytes local(job.size, std::byte{2});

  SECTION("in a put") {
    job.relay.flip_after(Relay::to_listener, MiB);
    Request<> put = job.ep.put(local, job.data.at(0));
    CHECK(outcome(job.ep.flush()) == errc::peer_lost);
    std::ignore = outcome(put);
    CHECK(holds_only(job.owner, std::byte{1}, std::byte{2}));
  }
  SECTION("in a get") {
    job.relay.flip_after(Relay::to_dialler, MiB);
    CHECK(outcome(job.ep.get(local, job.data.at(0))) == errc::unreachable);
    const std::string_view landed(reinterpret_cast<const char*>(local.data()), local.size());
    CHECK(landed.find_first_not_of("\1\2") == std::string_view::npos);
  }
  CHECK(job.ep.status() != ok);
  job.open();
  round_trip(job.ep, job.data, MiB, 1);
}

TEST_CASE("encrypt is refused together with RDMA, and with the direct path over tcp", "[links]") {
  const TcpJob job;
  for (const auto& [transports, path] :
       {std::pair("rc", Path::automatic), {"tcp,ud", Path::automatic}, {"tcp", Path::direct}}) {
    CAPTURE(transports);
    NodeOptions options = job.options("user");
    options.encrypt = true;
    options.transports = transports;
    options.path = path;
    const Error error = thrown([&] { Node{options}; });
    CHECK(error.code() == errc::invalid_argument);
    CHECK(mentions(error, "encrypt"));
  }
}

}  // namespace
}  // namespace farpoint::test
