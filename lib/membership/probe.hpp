#pragma once

// Finds out whether nodes are alive. A node on another host is greeted at its link addresses.

#include <span>
#include <vector>

#include "membership/address_cache.hpp"
#include "membership/presence.hpp"

namespace farpoint::detail {

/// This many nodes on other hosts are probed in parallel, within one `probe_timeout`.
inline constexpr std::size_t probe_batch = 32;
inline constexpr std::chrono::milliseconds probe_timeout{250};

std::vector<Liveness> probe(std::span<const Presence> nodes, AddressCache& cache);

inline Liveness probe(const Presence& node, AddressCache& cache) {
  return probe({&node, 1}, cache).front();
}

}  // namespace farpoint::detail
