#include "links/hosts.hpp"

#include <sstream>

namespace farpoint::test {
namespace {

Strings local_addresses(const Netns& host, const std::string& options) {
  Strings addresses;
  std::istringstream lines(host.run({"ss", options}));
  for (std::string state, in, out, local, remote; lines >> state >> in >> out >> local >> remote;) {
    addresses.push_back(local);
  }
  return addresses;
}

}  // namespace

NodeOptions TcpJob::storeless(const std::string& name) const {
  NodeOptions made = options(name);
  made.rendezvous = "none";
  return made;
}

std::string on_loopback(std::uint16_t port) { return "127.0.0.1:" + std::to_string(port); }

PeerOptions on_host(const Netns& host) {
  Strings prefix = host.prefix();
  prefix.insert(prefix.end(), {"unshare", "--pid", "--mount-proc", "--fork", "--kill-child"});
  return {.prefix = prefix};
}

void drop_incoming(const Netns& host) {
  host.add_rule("input", "iifname != lo tcp flags & (syn | ack) == syn drop");
}

Strings listening_sockets(const Netns& host) { return local_addresses(host, "-Htln"); }
Strings connected_sockets(const Netns& host) { return local_addresses(host, "-Htn"); }

std::string card_of(NodeProcess& process) {
  return process.run([](ProcessState& state) { return state.node->card(); });
}

farpoint::Peer identity_of(NodeProcess& process) {
  farpoint::Peer peer;
  peer.name = process.run([](ProcessState& state) { return state.node->self().name; });
  peer.incarnation =
      process.run([](ProcessState& state) { return state.node->self().incarnation; });
  return peer;
}

bool holds_only(NodeProcess& owner, std::byte first, std::byte second) {
  return owner.run(
      [](ProcessState& state, std::byte one, std::byte other) {
        const std::span<const std::byte> bytes = state.bytes();
        const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        const std::string allowed{static_cast<char>(one), static_cast<char>(other)};
        return text.find_first_not_of(allowed) == std::string_view::npos;
      },
      first, second);
}

TwoSites::TwoSites() : owner_options(options("owner")), user_options(options("user")) {
  owner_options.devices = user_options.devices = "";
}

void TwoSites::join_directly() const { wire(owners, "198.51.100.1/24", users, "198.51.100.2/24"); }

void TwoSites::start_owner() {
  owner.emplace(owner_options, on_host(owners));
  owner->create("data", size);
}

void TwoSites::start_user() { user.emplace(user_options, on_host(users)); }

void TwoSites::start() {
  start_owner();
  start_user();
}

void TwoSites::check_both_ways() {
  user->open("owner");
  round_trip(*user, size, 1);
  CHECK(owner->holds(pattern(size, 1)));
  owner->run(
      [](ProcessState& state) { result(result(state.node->connect("user")).notify("back")); });
  CHECK(user->run([](ProcessState& state) {
    return result(state.node->next_notification()).payload;
  }) == "back");
}

}  // namespace farpoint::test
