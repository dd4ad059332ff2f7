#pragma once

// Decides which rails a node opens. A rail is one UCP context and worker on one device. These are
// pure functions of the machine's resources, so they are tested without hardware.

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
  std::string interface;      // The network interface for tcp data or wire-up, if it has one.
};

struct RailPlans {
  std::vector<RailPlan> rails;
  std::string warning;  // Why a host with RDMA devices ends up without an RDMA rail.
};

struct RailWishes {
  bool named = false;     // The user named the devices.
  bool one_host = false;  // tcp stays on loopback, unless an interface is named.
  bool direct = false;    // The direct path is forced.
};

/// Removes the transports that `text`, the value of UCX_TLS, excludes, unless the user has chosen
/// transports.
void honour_ucx_tls(std::string_view text, Transports& transports,
                    std::vector<ucp::Resource>& resources);

/// Throws `not_found` when a chosen transport has no device.
RailPlans plan_rails(const Transports& transports, const Topology& topology, RailWishes wishes,
                     const std::vector<ucp::Resource>& resources);

/// Returns the options for the rail's UCP context.
ucp::ContextOptions context_options(const RailPlan& plan, std::optional<int> gid_index,
                                    const std::vector<ucp::Resource>& resources);

/// Whether a family's NICs do puts and gets by themselves.
bool does_rma(std::string_view transport);

}  // namespace farpoint::detail
