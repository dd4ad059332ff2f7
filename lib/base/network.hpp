#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace farpoint {

/// An IPv4 or IPv6 address with a port, in the form that the socket calls take.
class IpAddress {
 public:
  /// Copies `address`, which must be of the family AF_INET or AF_INET6. An IPv4-mapped address
  /// becomes an IPv4 one.
  explicit IpAddress(const sockaddr* address);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const;
  int family() const { return storage_.ss_family; }
  /// The address in numeric form. A link-local IPv6 address ends in `%interface`.
  std::string host() const;
  std::uint16_t port() const;
  /// Whether it is an IPv6 address that is valid on one link only.
  bool link_local() const;
  bool loopback() const;
  /// The address's 4 or 16 bytes.
  std::span<const std::byte> bytes() const;

 private:
  sockaddr_storage storage_{};
};

/// Looks up `host` with getaddrinfo, whose `family` and `flags` these are. An empty host means the
/// wildcard address with AI_PASSIVE, and loopback without. The result is never empty: a failure
/// throws `not_found`, with a message that starts with `what`.
std::vector<IpAddress> resolve(const std::string& host, std::uint16_t port, std::string_view what,
                               int family = AF_UNSPEC, int flags = 0);

/// Returns nothing unless `host` is an address in numeric form. It never blocks.
std::optional<IpAddress> parse_ip_address(const std::string& host, std::uint16_t port);

/// Makes a socket send and receive through one interface alone. Before Linux 5.7 that fails without
/// CAP_NET_RAW.
bool bind_to_device(int socket, const std::string& interface);

/// Returns the local address of an IPv4 or IPv6 socket, with the port that the kernel picked.
IpAddress bound_address(int socket);

/// A host's name or address, without brackets, and a range of ports. Either may be missing: the
/// host is then empty, or the ports are 0.
struct HostPorts {
  std::string host;
  std::uint16_t port = 0;
  std::uint16_t last_port = 0;
};

/// Parses `HOST`, `HOST:PORT`, `:PORT` and `HOST:PORT-PORT`. An IPv6 address needs brackets only
/// before a port. Returns nothing for any other text.
std::optional<HostPorts> parse_host_ports(std::string_view text);
/// Returns `HOST:PORT`, with brackets around an IPv6 address.
std::string format_host_port(std::string_view host, std::uint16_t port);

template <class Value>
bool set_socket_option(int socket, int level, int option, Value value) {
  return setsockopt(socket, level, option, &value, sizeof value) == 0;
}

struct InterfaceAddress {
  /// Whether `other` is in this address's subnet.
  bool on_link(const IpAddress& other) const;

  std::string interface;  // Without the label of an address such as `eth0:1`.
  unsigned flags;         // IFF_UP, IFF_LOOPBACK and so on.
  IpAddress address;
  IpAddress netmask;
};

/// The IP addresses of this host's network interfaces, in the kernel's order.
std::vector<InterfaceAddress> interface_addresses();

}  // namespace farpoint
