#include "membership/presence.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>

#include "base/log.hpp"
#include "membership/directory.hpp"
#include "membership/process.hpp"

namespace farpoint::detail {
namespace {

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

SocketAddress local_address(std::uint64_t incarnation) {
  SocketAddress address;
  auto* local = reinterpret_cast<sockaddr_un*>(&address.storage);
  local->sun_family = AF_UNIX;
  const char* end = fmt::format_to(&local->sun_path[1], "farpoint-presence-{:016x}", incarnation);
  address.size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(local));
  return address;
}

std::optional<SocketAddress> parse(const Presence::Port& port) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(port.address.c_str(), std::to_string(port.number).c_str(), &hints, &found) != 0) {
    return std::nullopt;
  }
  SocketAddress address{.size = found->ai_addrlen};
  std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

Presence::Port print(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> service{'0'};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              host.data(), host.size(), service.data(), service.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), static_cast<std::uint16_t>(std::stoul(service.data()))};
}

struct OwnAddress {
  std::string interface;
  std::string address;
  bool routable = false;  // It means this host to other hosts too.
};

std::vector<OwnAddress> own_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list this host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<OwnAddress> addresses;
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    if (item->ifa_addr == nullptr) continue;
    if (item->ifa_addr->sa_family != AF_INET && item->ifa_addr->sa_family != AF_INET6) continue;
    std::string address = print(item->ifa_addr).address;
    const bool scoped = address.find('%') != std::string::npos;
    addresses.push_back(
        {item->ifa_name, std::move(address), !scoped && (item->ifa_flags & IFF_LOOPBACK) == 0});
  }
  return addresses;
}

template <class Value>
void set_option(const Fd& socket, int level, int option, Value value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

// A probe sends no byte and resets its connection, so with deferred accept it never enters the
// queue, and no thread has to serve the port.
Fd listen_on(SocketAddress& address) {
  constexpr std::string_view what = "cannot open this node's presence port";
  Fd port = checked_fd(socket(address.storage.ss_family, SOCK_STREAM | socket_flags, 0), what);
  set_option(port, IPPROTO_IP, IP_FREEBIND, 1);  // A new IPv6 address is tentative for a while.
  set_option(port, IPPROTO_TCP, TCP_DEFER_ACCEPT, 10);
  if (bind(port.get(), address.get(), address.size) != 0 || listen(port.get(), SOMAXCONN) != 0 ||
      getsockname(port.get(), address.get(), &address.size) != 0) {
    throw system_error(what);
  }
  return port;
}

Liveness meaning_of(int connect_error) {
  if (connect_error == 0) return Liveness::alive;
  return connect_error == ECONNREFUSED ? Liveness::dead : Liveness::unknown;
}

Liveness probe_local_socket(std::uint64_t incarnation) {
  const Fd asking(socket(AF_UNIX, SOCK_DGRAM | socket_flags, 0));
  if (!asking) return Liveness::unknown;
  SocketAddress address = local_address(incarnation);
  return meaning_of(connect(asking.get(), address.get(), address.size) == 0 ? 0 : errno);
}

// Either sign of death counts: a forked child keeps the socket, and a process outlives its nodes.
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
  void start(const Presence::Port& port, Liveness& verdict) {
    auto address = parse(port);
    if (!address) return;
    Fd asking(socket(address->storage.ss_family, SOCK_STREAM | socket_flags, 0));
    if (!asking) return;
    set_option(asking, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
    const int error = connect(asking.get(), address->get(), address->size) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      attempts_.push_back({std::move(asking), &verdict});
    } else {
      record(verdict, error);
    }
  }

  void finish() {
    const Deadline deadline = deadline_after(probe_patience);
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
        return !attempt.socket || *attempt.verdict == Liveness::alive;
      });
    }
    attempts_.clear();
  }

 private:
  struct Attempt {
    Fd socket;
    Liveness* verdict;
  };

  // One port that accepts outweighs any that refuse.
  static void record(Liveness& verdict, int error) {
    if (verdict != Liveness::alive && meaning_of(error) != Liveness::unknown) {
      verdict = meaning_of(error);
    }
  }

  static void collect(Attempt& attempt) {
    const Fd socket = std::move(attempt.socket);
    int error = EIO;
    socklen_t size = sizeof error;
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    record(*attempt.verdict, error);
  }

  std::vector<Attempt> attempts_;
};

void probe_ports(std::span<const Presence> nodes, std::span<Liveness> verdicts) {
  std::optional<std::vector<OwnAddress>> own;
  PortProbe ports;
  std::size_t started = 0;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (verdicts[i] != Liveness::unknown || nodes[i].ports.empty()) continue;
    if (!own) own = own_addresses();
    for (const Presence::Port& port : nodes[i].ports) {
      // Hosts share addresses, a container bridge's for one. Our own kernel would refuse.
      if (std::ranges::count(*own, port.address, &OwnAddress::address) == 0) {
        ports.start(port, verdicts[i]);
      }
    }
    if (++started % probe_batch == 0) ports.finish();
  }
  ports.finish();
}

}  // namespace

Beacon::Beacon(const NodeInfo& self, const std::vector<std::string>& interfaces)
    : presence_{.incarnation = self.peer.incarnation,
                .place = self.place,
                .pid = self.peer.pid,
                .start_time = own_start_time(),
                .born = static_cast<std::uint64_t>(Clock::now().time_since_epoch().count()),
                .ports = {}} {
  constexpr std::string_view what = "cannot open this node's presence socket";
  local_ = checked_fd(socket(AF_UNIX, SOCK_DGRAM | socket_flags, 0), what);
  SocketAddress local = local_address(presence_.incarnation);
  if (bind(local_.get(), local.get(), local.size) != 0) throw system_error(what);
  shutdown(local_.get(), SHUT_RD);

  if (interfaces.empty()) return;
  for (const OwnAddress& own : own_addresses()) {
    if (ports_.size() == Presence::max_ports) break;
    if (!own.routable || std::ranges::count(interfaces, own.interface) == 0) continue;
    if (auto address = parse({own.address, 0})) {
      ports_.push_back(listen_on(*address));
      presence_.ports.push_back(print(address->get()));
    }
  }
}

void Beacon::sweep() {
  const std::scoped_lock lock(mutex_);
  for (const Fd& port : ports_) {
    for (int i = 0; i < SOMAXCONN; ++i) {
      if (!Fd(accept4(port.get(), nullptr, nullptr, SOCK_CLOEXEC))) break;
    }
  }
}

void Beacon::close() {
  const std::scoped_lock lock(mutex_);
  local_ = Fd();
  ports_.clear();
}

std::vector<Liveness> probe(std::span<const Presence> nodes) {
  const Place here = current_place();
  std::vector<Liveness> verdicts;
  verdicts.reserve(nodes.size());
  for (const Presence& node : nodes) verdicts.push_back(probe_on_this_host(node, here));
  try {
    probe_ports(nodes, verdicts);
  } catch (const Error& error) {
    log::debug("cannot probe other hosts: {}", error.what());
  }
  return verdicts;
}

}  // namespace farpoint::detail
