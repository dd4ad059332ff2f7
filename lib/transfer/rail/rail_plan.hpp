#pragma once

// Decides which rails and interfaces a node uses. A rail is one UCP context and worker on one
// device. These are pure functions of the machine's resources, so they are tested without hardware.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "farpoint/base/time.hpp"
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
  bool cuda_ipc = true;
  std::vector<std::string> rdma;  // The RDMA transports that the user listed. Each must exist.
};

struct RailPlan {
  std::string transport;  // The family: `rc`, `dc`, `srd`, `ud`, `ugni`, `tcp` or `shm`.
  std::string device;
  std::string ucx_transport;     // UCX's exact name, such as `rc_mlx5`.
  int port = 0;                  // The port of an RDMA device, or 0.
  std::string interface;         // The network interface on which a tcp or rc rail listens.
  bool cuda = false;             // Its NIC may be given CUDA memory.
  unsigned lanes = 1;            // How many lanes a link makes from it to one remote rail.
  Duration timeout{};            // How long its NIC should go on sending to a silent peer.
  bool device_named = false;     // The node must not start without this rail.
  bool transport_named = false;  // The node must not start without a rail of this transport.
};

/// What a node's options say about its rails, apart from the transports.
struct RailWishes {
  Duration timeout{};
  std::vector<std::string> devices{};  // The items of `devices`.
  std::optional<unsigned> lanes{};     // Unset if that is left to each port's speed.
};

struct RailPlans {
  std::vector<RailPlan> rails;
  std::string warning;  // Why some or all of the host's RDMA devices get no rail.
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
                     const std::vector<ucp::Resource>& resources, const RailWishes& wishes);

/// Calls `open` for each rail. If that throws, the rail is left out and the log says why, unless
/// the user named its device, or named its transport and no rail of that opens.
void open_rails(const std::vector<RailPlan>& plans,
                const std::function<void(const RailPlan&)>& open);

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
/// Whether UCX may still emulate a family's puts in software. Older EFA devices can only read.
inline bool may_emulate_puts(std::string_view transport) {
  return !does_rma(transport) || transport == "srd";
}
inline bool does_atomics(std::string_view transport) {
  return does_rma(transport) && transport != "srd";
}
/// Whether the rail's NIC cannot wake a thread. UCX asks an EFA device for no completion events.
bool must_be_polled(const RailPlan& plan, const std::vector<ucp::Resource>& resources);
inline bool is_rdma(std::string_view transport) { return does_rma(transport) || transport == "ud"; }

}  // namespace farpoint::detail
