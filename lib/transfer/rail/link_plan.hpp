#pragma once

// How two nodes reach each other. Pure functions over their records.

#include <optional>
#include <span>

#include "farpoint/base/error.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

struct RailPair {
  RailInfo local;
  RailInfo remote;
};

struct LinkPlan {
  std::string local_transport;  // `self` or `shm` when the rings can be tried, else empty.
  std::string why_not_local;    // Set when only their namespaces keep them from it.
  std::vector<RailPair> pairs;  // By family, best first; in a family, like positions first.
  std::optional<Error> incompatibility;  // Why some pairs were left out.
};

/// Throws `incompatible_peer` or `unreachable` when nothing could work.
LinkPlan plan_link(const NodeInfo& self, const NodeInfo& peer);

/// Whether an endpoint between the two is safe to make.
bool same_tcp_segments(const RailInfo& a, const RailInfo& b);

/// The pairs to stripe over, as indexes: those with the most preferred ends, each NIC once.
std::vector<std::size_t> choose_pairs(std::span<const RailPair* const> pairs, const NodeInfo& self,
                                      const std::string& local_location, const NodeInfo& peer,
                                      const std::string& remote_location);

struct PathChoice {
  Path path;
  const char* reason;
};

/// Throws `unsupported` when the forced path cannot serve the segment.
PathChoice choose_path(Path forced, const NodeInfo& owner, const SegmentInfo& segment,
                       std::string_view transport);

bool is_device_location(std::string_view location);

}  // namespace farpoint::detail
