#pragma once

// What one side of a check has to offer.

#include <map>
#include <string>
#include <vector>

#include "farpoint/node/options.hpp"
#include "perf/control.hpp"

namespace farpoint::tools::check {

using perf::Json;

struct RdmaRail {
  std::string transport;  // As the option `transports` spells it, such as `rc_x`.
  std::string device;     // As the option `devices` spells it, or empty if it takes no device.
  /// The ordinals of the GPUs for which the topology prefers this NIC.
  std::vector<int> gpus{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RdmaRail, transport, device, gpus)

struct Host {
  std::string name{};
  /// Equal for two sides that can share memory.
  std::string place{};
  // These four are what the user's options leave of the machine.
  bool shm = false;
  bool tcp = false;
  std::vector<std::string> interfaces{};
  std::vector<RdmaRail> rails{};
  /// The subnets of each interface, as text that is only compared.
  std::map<std::string, std::vector<std::string>> subnets{};
  bool has_rdma_ports = false;
  /// The model of each GPU, by ordinal.
  std::vector<std::string> gpus{};
  /// The versions, limits, topology and settings for a bug report. It holds no secret.
  Json details{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, name, place, shm, tcp, interfaces, rails, subnets,
                                   has_rdma_ports, gpus, details)

/// Loads UCX's modules and the CUDA driver, so the calling process must not fork afterwards.
Host describe_host(const NodeOptions& options);

}  // namespace farpoint::tools::check
