#pragma once

#include <map>

#include "base/network.hpp"
#include "transfer/socket/listener.hpp"

namespace farpoint::detail {

/// Where a node listens, and what it tells its peers to dial.
struct ListenPlan {
  /// Resolves and checks the options. Throws `invalid_argument` or `not_found`.
  static ListenPlan parse(std::string_view listen, std::string_view advertise, bool devices_named);

  std::vector<IpAddress> hosts;  // Empty to follow the addresses of the node's interfaces.
  bool everywhere = false;       // Listen on the wildcard address of both families.
  std::uint16_t first_port = 0;
  std::uint16_t last_port = 0;
  std::vector<HostPorts> advertised;
};

/// Returns the addresses of those interfaces that another process can dial, in the interfaces'
/// order and IPv4 first. Of `lo` it takes one loopback address.
std::vector<InterfaceAddress> usable_addresses(const std::vector<InterfaceAddress>& all,
                                               const std::vector<std::string>& interfaces);

/// A node's listening TCP sockets, which all have one port. Guarded by the node's lock.
class Ports {
 public:
  /// Throws if it cannot listen.
  Ports(ListenPlan plan, Listener& listener, const std::vector<std::string>& interfaces);
  Ports(const Ports&) = delete;
  Ports& operator=(const Ports&) = delete;
  ~Ports() { close_all(); }

  /// Listens on the addresses that have come, and no longer on those that have gone. Returns why
  /// one is left out, if one is.
  std::optional<Error> update(const std::vector<std::string>& interfaces);
  /// What the node's record is to list.
  const std::vector<NodeAddress>& addresses() const { return addresses_; }

 private:
  struct Binding {
    std::string host;
    std::string device;  // If it is set, the socket takes only what arrives on this interface.
    auto operator<=>(const Binding&) const = default;
  };

  void survey(const std::vector<std::string>& interfaces);
  /// Returns the errno of a failure, or 0.
  int open(const Binding& binding);
  void close_all();
  void publish();

  const ListenPlan plan_;
  Listener& listener_;
  std::uint16_t port_ = 0;
  std::vector<InterfaceAddress> own_;  // The addresses at which the node is to be reached.
  std::vector<Binding> wanted_;
  std::map<Binding, Fd> sockets_;
  std::vector<NodeAddress> addresses_;
};

}  // namespace farpoint::detail
