#include "transfer/socket/socket_plan.hpp"

#include <algorithm>

namespace farpoint::detail {

std::optional<IpAddress> source_for(const IpAddress& address) {
  // Connecting a UDP socket looks up the route, and sends nothing.
  const Fd socket(::socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket || connect(socket.get(), address.get(), address.size()) != 0) return std::nullopt;
  const IpAddress source = bound_address(socket.get());
  return parse_ip_address(source.host(), 0);
}

std::vector<SocketRoute> plan_socket_routes(
    const std::vector<InterfaceAddress>& own, const std::vector<NodeAddress>& remote,
    const std::function<std::optional<IpAddress>(const IpAddress&)>& source) {
  std::vector<SocketRoute> routes;
  for (const NodeAddress& target : remote) {
    const auto address = parse_ip_address(target.host, target.port);
    const auto is_same = [&](const auto& each) { return each.address.host() == target.host; };
    if (!address || address->loopback() || target.device.empty() ||
        std::ranges::any_of(own, is_same))
      continue;
    const auto kernel_choice = source(*address);
    const auto is_choice = [&](const InterfaceAddress& each) {
      return kernel_choice && each.address.host() == kernel_choice->host();
    };
    for (const InterfaceAddress& each : own) {
      const bool known = std::ranges::any_of(routes, [&](const SocketRoute& route) {
        return route.local_device == each.interface && route.remote.device == target.device;
      });
      if (known || !(each.on_link(*address) || is_choice(each))) continue;
      // The kernel sends a whole subnet through one interface, unless the socket is pinned.
      const auto chosen = std::ranges::find_if(own, is_choice);
      const bool pinned = chosen == own.end() || chosen->interface != each.interface;
      routes.push_back({each.interface, {each.address, pinned ? each.interface : ""}, target});
    }
  }
  return routes;
}

}  // namespace farpoint::detail
