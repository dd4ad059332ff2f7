// What the tests of tcp rails and of RDMA rails share.
#pragma once

#include "faults/faults.hpp"

namespace farpoint::test {

/// The size of a segment whose transfers are long enough to be striped.
inline constexpr std::size_t striped_size = 8 * MiB;

NodeOptions on_devices(const Job& job, const std::string& name, const std::string& transports,
                       const std::string& devices);

/// Returns the transport and each rail's local and remote device: `tcp eth0>eth0 eth1>eth1`.
std::string route_of(NodeProcess& user, const std::string& location = "*");
/// Waits for the route, since a slow rail may join a link after the link is up.
void await_route(NodeProcess& user, const std::string& wanted);

/// Calls `cut` under the user's traffic, which must then fail within 2 s. Returns its error.
std::error_code cut_under_traffic(NodeProcess& user, const std::function<void()>& cut);
/// Connects again, which must not wait for the dead rail, and moves bytes.
void check_recovery(NodeProcess& user, NodeProcess& owner, const std::string& route);

}  // namespace farpoint::test
