#include "base/listening.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "base/text.hpp"

namespace farpoint {
namespace {

std::string first_label(std::string_view name) {
  return lower_case(name.substr(0, name.find('.')));
}

/// Returns no socket, with errno set, if it fails.
Fd listening_socket(const IpAddress& address, bool beside_others) {
  Fd made(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!made) return made;
  set_socket_option(made.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  // The IPv6 wildcard would otherwise collide with the IPv4 one.
  if (beside_others && address.family() == AF_INET6)
    set_socket_option(made.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (bind(made.get(), address.get(), address.size()) == 0 && listen(made.get(), SOMAXCONN) == 0)
    return made;
  const int failure = errno;
  made = Fd();
  errno = failure;
  return made;
}

/// Returns no sockets, with errno set, if it fails.
std::vector<Fd> listen_on_one_port(const std::vector<IpAddress>& addresses) {
  std::vector<Fd> sockets;
  std::set<std::string> seen;
  std::uint16_t port = addresses.front().port();
  int failure = 0;
  for (const IpAddress& each : addresses) {
    if (!seen.insert(each.host()).second) continue;
    const IpAddress address = parse_ip_address(each.host(), port).value();
    if (Fd made = listening_socket(address, addresses.size() > 1)) {
      port = bound_address(made.get()).port();
      sockets.push_back(std::move(made));
      continue;
    }
    failure = errno;
    // /etc/hosts cannot say which interface a link-local address is on, and bind needs to know.
    if (failure == EADDRNOTAVAIL || failure == EAFNOSUPPORT) continue;
    if (failure == EINVAL && each.link_local()) continue;
    sockets.clear();
    break;
  }
  errno = failure;
  return sockets;
}

}  // namespace

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool hides_behind_loopback(std::string_view name, const std::vector<IpAddress>& resolved,
                           std::string_view own_name) {
  const auto stays_here = [](const IpAddress& each) {
    return each.loopback() || each.link_local();
  };
  if (parse_ip_address(std::string(name), 0) || first_label(name) == "localhost" ||
      lower_case(name).ends_with(".localhost") || !std::ranges::all_of(resolved, stays_here))
    return false;
  // Any other alias of a loopback address is taken to mean loopback.
  return first_label(name) == first_label(own_name) ||
         std::ranges::count(resolved, "127.0.1.1", &IpAddress::host) != 0;
}

std::vector<IpAddress> listen_addresses(const std::string& host, std::uint16_t port,
                                        std::string_view what, int family) {
  std::vector<IpAddress> resolved = resolve(host, port, what, family, AI_PASSIVE);
  if (!hides_behind_loopback(host, resolved)) return resolved;
  return resolve("", port, what, family, AI_PASSIVE);
}

std::vector<Fd> listen_on(const std::vector<IpAddress>& addresses, std::string_view what) {
  // A port that the kernel picked for the first address may be taken on another.
  for (int attempts = addresses.front().port() == 0 ? 8 : 1;;) {
    std::vector<Fd> sockets = listen_on_one_port(addresses);
    if (!sockets.empty()) return sockets;
    if (errno != EADDRINUSE || --attempts == 0) throw system_error(what);
  }
}

}  // namespace farpoint
