#include "support/network.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <mutex>
#include <set>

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
  static std::set<std::uint16_t> given;
  const std::lock_guard lock(mutex);
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const Fd probe = tcp_socket();
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
      throw system_error("bind");
    }
    if (given.insert(ntohs(address.sin_port)).second) return ntohs(address.sin_port);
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

void wire(const Netns& left, const std::string& left_address, const Netns& right,
          const std::string& right_address, const std::string& interface) {
  left.run({"ip", "link", "add", interface, "type", "veth", "peer", "name", interface, "netns",
            std::to_string(right.pid())});
  left.run({"ip", "address", "add", left_address, "dev", interface});
  right.run({"ip", "address", "add", right_address, "dev", interface});
  for (const Netns* side : {&left, &right}) side->run({"ip", "link", "set", interface, "up"});
  for (const Netns* side : {&left, &right}) {
    if (!eventually([&] {
          return side->run({"cat", "/sys/class/net/" + interface + "/operstate"}) == "up\n";
        })) {
      throw std::runtime_error(interface + " did not come up");
    }
  }
}

}  // namespace farpoint::test
