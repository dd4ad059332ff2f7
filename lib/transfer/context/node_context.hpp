#pragma once

#include "transfer/context/meters.hpp"
#include "transfer/context/service.hpp"
#include "transfer/memory/device_copier.hpp"
#include "transfer/rail/rail_watch.hpp"
#include "transfer/socket/dial.hpp"

namespace farpoint::detail {

/// Gets a connection, or else the reason why there is none.
using Dialled = std::function<void(std::shared_ptr<Connection>, const std::optional<Error>&)>;

/// What the outgoing and the incoming links of a node share. Guarded by the node's lock.
struct NodeContext {
  std::vector<Domain> domains() const {
    std::vector<Domain> all;
    all.reserve(rails.size());
    for (const auto& rail : rails) all.push_back(rail->domain());
    return all;
  }

  EventLoop& loop;
  NodeInfo self;
  const Path forced_path = Path::automatic;
  const Duration timeout{};
  const bool cuda_ipc = true;   // Whether it maps its peers' GPU memory, and lets them map its own.
  bool nics_reach_gpu = false;  // What its last registration of CUDA memory found.
  /// What this node's rails show to a peer's listeners. The peer learns it over the link.
  const std::uint64_t ticket = random_id();
  std::vector<std::string> interfaces{};  // Those on which the node makes TCP connections.
  /// Dials a connection for one more lane. Dropping the result gives up.
  std::function<std::shared_ptr<Dial>(DialTarget, Dialled)> dial{};
  /// Opens the `shm` rail or a `tcp` rail for that connection, unless it is there. It may throw.
  std::function<void(std::string_view family, const Connection&)> open_software_rail{};
  RailWatch::Rails rails{};  // Indexed by id.
  std::unique_ptr<RailWatch> rail_watch{};
  DeviceCopier copier{loop};
  Meters meters{};
  Services services{};
  log::Once log_once{};
};

}  // namespace farpoint::detail
