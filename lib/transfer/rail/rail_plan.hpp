#pragma once

// Which rails a node opens. Pure functions over what the machine offers.

#include <optional>
#include <string>
#include <vector>

#include "farpoint/topology/topology.hpp"
#include "farpoint/ucp/context.hpp"

namespace farpoint::detail {

/// The `transports` option.
struct Transports {
  /// Empty text allows all. Throws `invalid_argument`.
  static Transports parse(std::string_view text);

  bool chosen = false;
  bool self = true;
  bool shm = true;
  bool tcp = true;
  std::vector<std::string> rdma;  // Each must be there, if chosen.
};

struct RailPlan {
  std::string transport;  // The family.
  std::string device;
  std::string ucx_transport;
  int port = 0;           // Of an RDMA device, and else 0.
  std::string interface;  // Where it uses tcp, for data or to wire up; else empty.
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

/// Narrows the choice to what the value of UCX_TLS allows, unless the user has chosen transports.
void honour_ucx_tls(std::string_view text, Transports& transports,
                    std::vector<ucp::Resource>& resources);

/// Throws `not_found` when a chosen transport has no device.
RailPlans plan_rails(const Transports& transports, const Topology& topology, RailWishes wishes,
                     const std::vector<ucp::Resource>& resources);

ucp::ContextOptions context_options(const RailPlan& plan, std::optional<int> gid_index,
                                    const std::vector<ucp::Resource>& resources);

/// Whether a family's NICs do puts and gets by themselves.
bool does_rma(std::string_view transport);

}  // namespace farpoint::detail
