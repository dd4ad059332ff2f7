// Nodes that find each other without a store: by a card, or by an address and a token.

#include <algorithm>

#include "links/hosts.hpp"

namespace farpoint::test {
namespace {

/// Connects to `name`, moves bytes through its segment "data", and returns who answered.
farpoint::Peer use_peer(const Node& user, const std::string& name) {
  const Endpoint ep = result(user.connect(name));
  round_trip(ep, result(ep.open("data")), MiB, 1);
  return ep.peer();
}

NodeOptions with_token(NodeOptions options, const std::string& token,
                       const std::string& listen = {}) {
  options.token = token;
  options.listen = listen;
  return options;
}

TEST_CASE("a card lets a node with no store reach another, which can then answer", "[links]") {
  const std::string transport = GENERATE("tcp", "shm");
  CAPTURE(transport);
  TcpJob job;
  job.variant.row.transports = transport;
  NodeOptions options = job.storeless("owner");
  options.metadata = std::string("any\0bytes", 9);
  NodeProcess owner(options);
  owner.create("data", MiB);
  const Node user(job.storeless("user"));

  const std::string card = card_of(owner);
  CHECK(std::ranges::all_of(card, [](char each) { return each > ' ' && each <= '~'; }));
  const farpoint::Peer peer = user.introduce(card);
  CHECK(peer.name == "owner");
  CHECK(peer.incarnation == identity_of(owner).incarnation);
  CHECK(peer.metadata == options.metadata);
  CHECK(use_peer(user, peer.name).incarnation == peer.incarnation);
  CHECK(owner.holds(pattern(MiB, 1)));

  owner.run(
      [](ProcessState& state) { result(result(state.node->connect("user")).notify("back")); });
  CHECK(result(user.next_notification()).payload == "back");
}

TEST_CASE("a card works beside a store", "[links]") {
  const TcpJob job;
  const TcpJob other_job;
  NodeProcess member(job.options("member"));
  NodeProcess guest(other_job.options("guest"));
  member.create("data", MiB);
  guest.create("data", MiB);
  const Node user(job.options("user"));
  user.introduce(card_of(guest));
  CHECK(use_peer(user, "guest").incarnation == identity_of(guest).incarnation);
  CHECK(use_peer(user, "member").incarnation == identity_of(member).incarnation);
}

TEST_CASE("a card survives line ends, quotes and wrapped lines", "[links]") {
  const TcpJob job;
  NodeProcess owner(job.storeless("owner"));
  owner.create("data", MiB);
  const std::string card = card_of(owner);
  std::string wrapped;
  for (std::size_t at = 0; at < card.size(); at += 72)
    wrapped += "  " + card.substr(at, 72) + "\r\n";

  for (const std::string& text :
       {card + "\n", card + "\r\n", '"' + card + '"', "'" + card + "'\n", wrapped}) {
    CAPTURE(text);
    const Node user(job.storeless(""));
    CHECK(use_peer(user, user.introduce(text).name).incarnation == identity_of(owner).incarnation);
  }
}

TEST_CASE("a card that is cut short or altered anywhere gives bad_record", "[links]") {
  const TcpJob job;
  const Node owner(job.storeless("owner"));
  const Node user(job.storeless("user"));
  const std::string card = owner.card();
  for (std::size_t at = 0; at < card.size(); ++at) {
    CAPTURE(at, card.size());
    REQUIRE(error_of([&] { user.introduce(card.substr(0, at)); }) == errc::bad_record);
    std::string altered = card;
    altered[at] = card[at] == 'A' ? 'g' : 'A';
    REQUIRE(error_of([&] { user.introduce(altered); }) == errc::bad_record);
  }
  CHECK(outcome(user.connect("owner", {.timeout = 50ms})) == errc::not_found);
}

TEST_CASE("nodes with the same token connect by address", "[links]") {
  const bool has_store = GENERATE(false, true);
  CAPTURE(has_store);
  const TcpJob job;
  const std::string address = on_loopback(free_port());
  NodeProcess owner(with_token(job.storeless("owner"), "secret", address));
  owner.create("data", MiB);
  const Node user(with_token(has_store ? job.options("user") : job.storeless("user"), "secret"));
  const farpoint::Peer peer = use_peer(user, address);
  CHECK(peer.name == "owner");
  CHECK(peer.incarnation == identity_of(owner).incarnation);
  CHECK(owner.holds(pattern(MiB, 1)));
}

TEST_CASE("a node connects to its own address", "[links]") {
  const TcpJob job;
  const std::string address = on_loopback(free_port());
  const Node node(with_token(job.storeless("alone"), "secret", address));
  const Segment data = node.allocate("data", MiB);
  CHECK(use_peer(node, address).name == "alone");
}

TEST_CASE("two nodes connect to each other's addresses at the same moment", "[links]") {
  const TcpJob job;
  for (int round = 0; round < 10; ++round) {
    const std::string left_address = on_loopback(free_port());
    const Node left(with_token(job.storeless("left"), "secret", left_address));
    const std::string right_address = on_loopback(free_port());
    const Node right(with_token(job.storeless("right"), "secret", right_address));
    auto to_right = left.connect(right_address);
    auto to_left = right.connect(left_address);
    result(result(std::move(to_right)).notify("from left"));
    result(result(std::move(to_left)).notify("from right"));
    CHECK(result(right.next_notification()).payload == "from left");
    CHECK(result(left.next_notification()).payload == "from right");
  }
}

TEST_CASE("connecting by address with a wrong token, or none, gives unauthorized", "[links]") {
  const TcpJob job;
  for (const auto& [owners, users] :
       {std::pair("secret", "wrong"), {"secret", ""}, {"", "secret"}, {"", ""}}) {
    INFO("the owner's token: " << owners << ", the user's: " << users);
    const std::string address = on_loopback(free_port());
    const NodeProcess owner(with_token(job.storeless("owner"), owners, address));
    const Node user(with_token(job.storeless("user"), users));
    const Error error = failure(user.connect(address));
    CHECK(error.code() == errc::unauthorized);
    CHECK(mentions(error, "token"));
  }
}

TEST_CASE("a node whose name looks like an address is found by its name", "[links]") {
  const std::string token = GENERATE("", "secret");
  CAPTURE(token);
  const TcpJob job;
  const std::string address = on_loopback(free_port());
  const NodeProcess at_that_address(with_token(job.options("other"), token, address));
  NodeProcess named(with_token(job.options(address), token));
  const Node user(with_token(job.options("user"), token));
  CHECK(result(user.connect(address)).peer().incarnation == identity_of(named).incarnation);
}

TEST_CASE("the calls that need a store give unsupported without one", "[links]") {
  const Node node(TcpJob().storeless("alone"));
  for (const Error& error : {thrown([&] { node.peers(); }), failure(node.next_peer_event()),
                             failure(node.barrier("step", 2))}) {
    CHECK(error.code() == errc::unsupported);
    CHECK(mentions(error, "store"));
  }
}

}  // namespace
}  // namespace farpoint::test
