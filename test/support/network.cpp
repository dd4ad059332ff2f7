#include "support/network.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "base/text.hpp"

namespace farpoint::test {
namespace {

sockaddr_in loopback(std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

Fd tcp_socket() { return checked_fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"); }

bool binds(const Fd& socket, std::uint16_t port) {
  const sockaddr_in address = loopback(port);
  return bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

Strings holder_command() {
  for (const char* program : {"ip", "unshare", "nsenter"}) {
    if (!have_program(program)) skip(std::string(program) + " is not installed");
  }
  return {"unshare",
          "--net",
          "--mount",
          "sh",
          "-c",
          "mount -t sysfs sysfs /sys && ip link set lo up && echo ready && exec sleep infinity"};
}

}  // namespace

std::uint16_t free_port() {
  static std::mutex mutex;
  static std::vector<Fd> claims;
  const std::lock_guard lock(mutex);
  // Stay below the ephemeral range, where any connection could take the port before its server.
  const auto ephemeral = std::stoul(read_file("/proc/sys/net/ipv4/ip_local_port_range"));
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const auto port = static_cast<std::uint16_t>(ephemeral / 2 + random_id() % (ephemeral / 2));
    // Holding the UDP port of the same number tells other test processes that the port is taken.
    Fd claim = checked_fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
    if (!binds(claim, port) || !binds(tcp_socket(), port)) continue;
    claims.push_back(std::move(claim));
    return port;
  }
  throw std::runtime_error("no free port");
}

bool port_open(std::uint16_t port) {
  const sockaddr_in address = loopback(port);
  return connect(tcp_socket().get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
         0;
}

Netns::Netns() : holder_(holder_command()) {
  if (!eventually([&] { return !holder_.out().empty() || !holder_.running(); })) {
    throw std::runtime_error("timed out making a network namespace");
  }
  if (!holder_.running()) skip("cannot make a network namespace: " + holder_.err());
}

Strings Netns::prefix() const {
  return {"nsenter", "--target", std::to_string(pid()), "--net", "--mount", "--wd"};
}

std::string Netns::run(const Strings& command) const {
  Strings inside = prefix();
  inside.insert(inside.end(), command.begin(), command.end());
  const Output done = test::run(inside);
  if (done.status != 0) throw std::runtime_error(join(command, " ") + ": " + done.err);
  return done.out;
}

void Netns::add_rule(const std::string& hook, const std::string& rule) const {
  if (!have_program("nft")) skip("nft is not installed");
  const std::string type = hook == "input" ? "filter" : "nat";
  run({"nft", "add table inet test; add chain inet test " + hook + " { type " + type + " hook " +
                  hook + " priority 0; }; add rule inet test " + hook + " " + rule});
}

void Netns::await_up(const std::string& interface) const {
  const Strings state{"cat", "/sys/class/net/" + interface + "/operstate"};
  if (!eventually([&] { return run(state) == "up\n"; })) {
    throw std::runtime_error(interface + " did not come up");
  }
}

void wire(const Netns& left, const std::string& left_address, const Netns& right,
          const std::string& right_address, const std::string& interface) {
  // If the two ends have the same index, the kernel takes up to a second to report them as up.
  static std::atomic<int> next_index = 1000;
  left.run({"ip", "link", "add", interface, "index", std::to_string(next_index++), "type", "veth",
            "peer", "name", interface, "index", std::to_string(next_index++), "netns",
            std::to_string(right.pid())});
  if (!left_address.empty()) left.run({"ip", "address", "add", left_address, "dev", interface});
  if (!right_address.empty()) right.run({"ip", "address", "add", right_address, "dev", interface});
  for (const Netns* side : {&left, &right}) side->run({"ip", "link", "set", interface, "up"});
  for (const Netns* side : {&left, &right}) side->await_up(interface);
}

}  // namespace farpoint::test
