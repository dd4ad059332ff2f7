#pragma once

#include "transfer/context/meters.hpp"
#include "transfer/rail/rail_watch.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {

/// What the outgoing and the incoming links of a node share. Guarded by the node's lock.
struct NodeContext {
  Hello hello(const RailInfo& rail) const {
    return {.name = self.peer.name,
            .incarnation = self.peer.incarnation,
            .born = born,
            .ucx_version = self.ucx_version,
            .rail = rail};
  }

  std::vector<Domain> domains() const {
    std::vector<Domain> all;
    all.reserve(rails.size());
    for (const auto& rail : rails) all.push_back(rail->domain());
    return all;
  }

  EventLoop& loop;
  NodeInfo self;
  const std::uint64_t born = 0;
  const Path forced_path = Path::automatic;
  const Duration timeout{};
  /// Opens a channel to the node on this host that has that incarnation.
  std::function<std::unique_ptr<Channel>(std::uint64_t)> connect_local{};
  RailWatch::Rails rails{};  // Indexed by id.
  std::unique_ptr<RailWatch> rail_watch{};
  Meters meters{};
  log::Once log_once{};
};

}  // namespace farpoint::detail
