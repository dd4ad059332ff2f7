#include "base/network.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint {

IpAddress::IpAddress(const sockaddr* address) {
  storage_.ss_family = address->sa_family;
  std::memcpy(&storage_, address, size());
  const auto six = *reinterpret_cast<const sockaddr_in6*>(get());
  if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) return;
  const sockaddr_in four{AF_INET, six.sin6_port, {six.sin6_addr.s6_addr32[3]}, {}};
  std::memcpy(&storage_, &four, sizeof four);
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

bool IpAddress::loopback() const {
  return family() == AF_INET ? bytes().front() == std::byte{IN_LOOPBACKNET} : host() == "::1";
}

std::span<const std::byte> IpAddress::bytes() const {
  if (family() == AF_INET)
    return std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in*>(get())->sin_addr, 1));
  return std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in6*>(get())->sin6_addr, 1));
}

std::optional<HostPorts> parse_host_ports(std::string_view text) {
  std::size_t colon = std::ranges::count(text, ':') == 1 ? text.find(':') : text.size();
  std::string_view host = text.substr(0, colon);
  if (text.starts_with('[')) {
    colon = text.find(']') + 1;
    if (colon == 0 || (colon != text.size() && text[colon] != ':')) return std::nullopt;
    host = text.substr(1, colon - 2);
  }
  const auto allowed = [](unsigned char each) {
    return std::isalnum(each) != 0 ||
           std::string_view(".-_:%").find(char(each)) != std::string_view::npos;
  };
  if (text.empty() || !std::ranges::all_of(host, allowed)) return std::nullopt;
  const std::string numeric(host.substr(0, host.find('%')));
  in6_addr ignored{};
  if (host.find(':') != host.npos && inet_pton(AF_INET6, numeric.c_str(), &ignored) != 1)
    return std::nullopt;
  if (colon == text.size()) return HostPorts{std::string(host)};
  const std::string_view ports = text.substr(colon + 1);
  const auto first = parse_integer<std::uint16_t>(ports.substr(0, ports.find('-')));
  const auto last = parse_integer<std::uint16_t>(ports.substr(ports.find('-') + 1));
  if (!first || !last || *last < *first || (*first == 0 && *last != 0)) return std::nullopt;
  return HostPorts{std::string(host), *first, *last};
}

std::string format_host_port(std::string_view host, std::uint16_t port) {
  return host.find(':') == host.npos ? fmt::format("{}:{}", host, port)
                                     : fmt::format("[{}]:{}", host, port);
}

bool InterfaceAddress::on_link(const IpAddress& other) const {
  if (other.family() != address.family()) return false;
  for (std::size_t i = 0; i < other.bytes().size(); ++i) {
    if (((other.bytes()[i] ^ address.bytes()[i]) & netmask.bytes()[i]) != std::byte{0})
      return false;
  }
  return true;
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

std::optional<IpAddress> parse_ip_address(const std::string& host, std::uint16_t port) try {
  if (host.empty()) return std::nullopt;  // To `resolve` it would mean loopback.
  return resolve(host, port, "", AF_UNSPEC, AI_NUMERICHOST).front();
} catch (const Error&) {
  return std::nullopt;
}

bool bind_to_device(int socket, const std::string& interface) {
  return setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, interface.data(), interface.size()) == 0;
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
      found.push_back({std::string(each->ifa_name, std::strcspn(each->ifa_name, ":")),
                       each->ifa_flags, IpAddress(address), IpAddress(each->ifa_netmask)});
  }
  return found;
}

}  // namespace farpoint
