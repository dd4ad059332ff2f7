#include "base/network.hpp"

#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <cstring>

#include "base/format.hpp"
#include "base/system.hpp"

namespace farpoint {

IpAddress::IpAddress(const sockaddr* address) {
  storage_.ss_family = address->sa_family;
  std::memcpy(&storage_, address, size());
}

socklen_t IpAddress::size() const {
  return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::string IpAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t IpAddress::port() const {
  return ntohs(family() == AF_INET ? reinterpret_cast<const sockaddr_in*>(get())->sin_port
                                   : reinterpret_cast<const sockaddr_in6*>(get())->sin6_port);
}

bool IpAddress::link_local() const {
  return family() == AF_INET6 &&
         IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(get())->sin6_addr);
}

std::vector<IpAddress> resolve(const std::string& host, std::uint16_t port, std::string_view what,
                               int family, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_family = family;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int error = getaddrinfo(host.empty() ? nullptr : host.c_str(), std::to_string(port).c_str(),
                                &hints, &first);
  if (error != 0) throw make_error(errc::not_found, "{}: {}", what, gai_strerror(error));
  const Owned<addrinfo, freeaddrinfo> owner(first);
  std::vector<IpAddress> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next)
    found.emplace_back(each->ai_addr);
  return found;
}

IpAddress bound_address(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  if (getsockname(socket, address, &size) != 0) throw system_error("cannot get a socket's address");
  return IpAddress(address);
}

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list the network interfaces");
  const Owned<ifaddrs, freeifaddrs> owner(first);
  std::vector<InterfaceAddress> found;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const sockaddr* const address = each->ifa_addr;
    if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6))
      found.push_back({each->ifa_name, each->ifa_flags, IpAddress(address)});
  }
  return found;
}

}  // namespace farpoint
