#pragma once

// Decides which rails and interfaces a node uses. A rail is one UCP context and worker on one
// device. These are pure functions of the machine's resources, so they are tested without hardware.

#include <optional>
#include <string>
#include <vector>

#include "farpoint/topology/topology.hpp"
#include "farpoint/ucp/context.hpp"

namespace farpoint::detail {

/// The `transports` option.
struct Transports {
  /// Empty text allows every transport. Throws `invalid_argument`.
  static Transports parse(std::string_view text);

  bool chosen = false;  // The user listed transports.
  bool self = true;
  bool shm = true;
  bool tcp = true;
  std::vector<std::string> rdma;  // The RDMA transports that the user listed. Each must exist.
};

struct RailPlan {
  std::string transport;  // The family: `rc`, `dc`, `ud`, `ugni`, `tcp` or `shm`.
  std::string device;
  std::string ucx_transport;  // UCX's exact name, such as `rc_mlx5`.
  int port = 0;               // The port of an RDMA device, or 0.
  std::string interface;      // The network interface on which a tcp or rc rail listens.
};

struct RailPlans {
  std::vector<RailPlan> rails;
  std::string warning;  // Why a host with RDMA devices ends up without an RDMA rail.
};

/// How a rail's endpoints find their other end.
enum class WireUp {
  listener,  // Through a UCP listener, on RDMA-CM or on UCX's tcp.
  address,   // By worker address.
};

/// Removes the transports that `text`, the value of UCX_TLS, excludes, unless the user has chosen
/// transports.
void honour_ucx_tls(std::string_view text, Transports& transports,
                    std::vector<ucp::Resource>& resources);

/// Returns the rails that a node opens when it starts. Throws `not_found` when a chosen transport
/// has no device.
RailPlans plan_rails(const Transports& transports, const Topology& topology,
                     const std::vector<ucp::Resource>& resources);

/// Returns a rail that only a forced direct path needs: `shm`, or `tcp` on that interface.
RailPlan plan_software_rail(std::string_view family, const std::string& interface);

struct InterfaceWishes {
  bool named = false;     // The user named the devices.
  bool one_host = false;  // The node stays on loopback, unless an interface is named.
};

/// Returns the network interfaces on which a node accepts links, the best first.
std::vector<std::string> plan_interfaces(const Topology& topology, InterfaceWishes wishes);

/// Returns the options for the rail's UCP context.
ucp::ContextOptions context_options(const RailPlan& plan, WireUp wire_up,
                                    std::optional<int> gid_index,
                                    const std::vector<ucp::Resource>& resources);

/// Whether a family's NICs do puts and gets by themselves.
bool does_rma(std::string_view transport);
inline bool is_rdma(std::string_view transport) { return does_rma(transport) || transport == "ud"; }

}  // namespace farpoint::detail
