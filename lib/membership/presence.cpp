#include "membership/presence.hpp"

#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <optional>

#include "base/log.hpp"
#include "base/network.hpp"
#include "membership/directory.hpp"

namespace farpoint::detail {
namespace {

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

// Calls `bind` or `connect` with the address of an incarnation's abstract Unix socket.
int with_unix_address(decltype(&connect) call, const Fd& socket, std::uint64_t incarnation) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const char* end = fmt::format_to(&address.sun_path[1], "farpoint-presence-{:016x}", incarnation);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address)));
}

std::optional<IpAddress> parse(const Presence::TcpAddress& address) try {
  if (address.host.empty()) return std::nullopt;  // To `resolve` it would mean loopback.
  return resolve(address.host, address.port, "a presence port", AF_UNSPEC, AI_NUMERICHOST).front();
} catch (const Error&) {
  return std::nullopt;
}

template <class Value>
void set_option(const Fd& socket, int level, int option, Value value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

// A probe sends no byte and resets its connection, so with deferred accept it never enters the
// queue, and no thread has to serve the port.
Fd listen_on(const IpAddress& address) {
  constexpr std::string_view what = "cannot open this node's presence port";
  Fd port = checked_fd(socket(address.family(), SOCK_STREAM | socket_flags, 0), what);
  set_option(port, IPPROTO_IP, IP_FREEBIND, 1);  // A new IPv6 address is tentative for a while.
  set_option(port, IPPROTO_TCP, TCP_DEFER_ACCEPT, 10);
  if (bind(port.get(), address.get(), address.size()) != 0 || listen(port.get(), SOMAXCONN) != 0) {
    throw system_error(what);
  }
  return port;
}

Liveness liveness_from(int connect_error) {
  if (connect_error == 0) return Liveness::alive;
  return connect_error == ECONNREFUSED ? Liveness::dead : Liveness::unknown;
}

Liveness probe_local_socket(std::uint64_t incarnation) {
  const Fd client(socket(AF_UNIX, SOCK_DGRAM | socket_flags, 0));
  if (!client) return Liveness::unknown;
  return liveness_from(with_unix_address(connect, client, incarnation) == 0 ? 0 : errno);
}

// Either sign of death is enough: a forked child keeps the socket open, and a process may outlive
// its node.
Liveness probe_on_this_host(const Presence& node, const Place& here) {
  if (here.boot_id.empty() || node.place.boot_id != here.boot_id) return Liveness::unknown;
  Liveness process = Liveness::unknown;
  if (here.pid_namespace != 0 && node.place.pid_namespace == here.pid_namespace) {
    process = probe_process(node.pid, node.start_time);
  }
  if (process == Liveness::dead || here.network_namespace == 0 ||
      node.place.network_namespace != here.network_namespace) {
    return process;
  }
  const Liveness socket = probe_local_socket(node.incarnation);
  return socket == Liveness::unknown ? process : socket;
}

/// Connects to the ports of several nodes at once.
class PortProbe {
 public:
  void start(const Presence::TcpAddress& port, Liveness& result) {
    auto address = parse(port);
    if (!address) return;
    Fd client(socket(address->family(), SOCK_STREAM | socket_flags, 0));
    if (!client) return;
    set_option(client, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
    const int error = connect(client.get(), address->get(), address->size()) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      attempts_.push_back({std::move(client), &result});
    } else {
      record(result, error);
    }
  }

  void finish() {
    const Deadline deadline = deadline_after(probe_timeout);
    for (bool last = false; !attempts_.empty() && !last;) {
      std::vector<pollfd> polled;
      polled.reserve(attempts_.size());
      for (const Attempt& attempt : attempts_) polled.push_back({attempt.socket.get(), POLLOUT, 0});
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      last = left.count() <= 0;
      poll(polled.data(), polled.size(), last ? 0 : static_cast<int>(left.count()));
      for (std::size_t i = 0; i < polled.size(); ++i) {
        if (polled[i].revents != 0) collect(attempts_[i]);
      }
      std::erase_if(attempts_, [](const Attempt& attempt) {
        return !attempt.socket || *attempt.result == Liveness::alive;
      });
    }
    attempts_.clear();
  }

 private:
  struct Attempt {
    Fd socket;
    Liveness* result;
  };

  // The node is alive if any of its ports accepts.
  static void record(Liveness& result, int error) {
    if (result != Liveness::alive && liveness_from(error) != Liveness::unknown) {
      result = liveness_from(error);
    }
  }

  static void collect(Attempt& attempt) {
    const Fd socket = std::move(attempt.socket);
    int error = EIO;
    socklen_t size = sizeof error;
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    record(*attempt.result, error);
  }

  std::vector<Attempt> attempts_;
};

void probe_ports(std::span<const Presence> nodes, std::span<Liveness> results) {
  std::optional<std::vector<InterfaceAddress>> own;
  PortProbe ports;
  std::size_t started = 0;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (results[i] != Liveness::unknown || nodes[i].ports.empty()) continue;
    if (!own) own = interface_addresses();
    for (const Presence::TcpAddress& port : nodes[i].ports) {
      // Skip an address that this host has too, such as a container bridge's: our own kernel would
      // refuse the connection.
      const auto is_same = [&](const auto& each) { return each.address.host() == port.host; };
      if (std::ranges::none_of(*own, is_same)) ports.start(port, results[i]);
    }
    if (++started % probe_batch == 0) ports.finish();
  }
  ports.finish();
}

}  // namespace

PresenceSockets::PresenceSockets(const NodeInfo& self, const std::vector<std::string>& interfaces)
    : presence_{.incarnation = self.peer.incarnation,
                .place = self.place,
                .pid = self.peer.pid,
                .start_time = own_start_time(),
                .born = static_cast<std::uint64_t>(Clock::now().time_since_epoch().count()),
                .ports = {}} {
  constexpr std::string_view what = "cannot open this node's presence socket";
  local_ = checked_fd(socket(AF_UNIX, SOCK_DGRAM | socket_flags, 0), what);
  if (with_unix_address(bind, local_, presence_.incarnation) != 0) throw system_error(what);
  shutdown(local_.get(), SHUT_RD);

  if (interfaces.empty()) return;
  for (const InterfaceAddress& own : interface_addresses()) {
    if (ports_.size() == Presence::max_ports) break;
    const bool routable = !own.address.link_local() && (own.flags & IFF_LOOPBACK) == 0;
    if (!routable || std::ranges::count(interfaces, own.interface) == 0) continue;
    ports_.push_back(listen_on(own.address));
    presence_.ports.push_back({own.address.host(), bound_address(ports_.back().get()).port()});
  }
}

void PresenceSockets::drain_accept_queues() {
  const std::scoped_lock lock(mutex_);
  for (const Fd& port : ports_) {
    for (int i = 0; i < SOMAXCONN; ++i) {
      if (!Fd(accept4(port.get(), nullptr, nullptr, SOCK_CLOEXEC))) break;
    }
  }
}

void PresenceSockets::close() {
  const std::scoped_lock lock(mutex_);
  local_ = Fd();
  ports_.clear();
}

std::vector<Liveness> probe(std::span<const Presence> nodes) {
  const Place here = current_place();
  std::vector<Liveness> results;
  results.reserve(nodes.size());
  for (const Presence& node : nodes) results.push_back(probe_on_this_host(node, here));
  try {
    probe_ports(nodes, results);
  } catch (const Error& error) {
    log::debug("cannot probe other hosts: {}", error.what());
  }
  return results;
}

}  // namespace farpoint::detail
