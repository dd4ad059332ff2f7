#pragma once

#include "transfer/socket/dial.hpp"

namespace farpoint::detail {

/// A way to reach a peer over TCP that stays on one local and one remote NIC.
struct SocketRoute {
  std::string local_device;
  DialTarget::Binding binding;
  NodeAddress remote;
};

/// Returns the local address from which the kernel would reach `address`, if it has a route.
std::optional<IpAddress> source_for(const IpAddress& address);

/// Returns one route for each pair of NICs that can reach each other. An address in a subnet of
/// `own` pairs with each interface in that subnet, and any other with the one that `source` names.
std::vector<SocketRoute> plan_socket_routes(
    const std::vector<InterfaceAddress>& own, const std::vector<NodeAddress>& remote,
    const std::function<std::optional<IpAddress>(const IpAddress&)>& source = source_for);

}  // namespace farpoint::detail
