#pragma once

// Decides how two nodes reach each other. These are pure functions of the nodes' published records.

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
  std::string local_transport;  // `self` or `shm` if shared memory can be tried, or else empty.
  std::string why_not_local;    // Set if only the network namespaces rule out shared memory.
  bool tcp = false;             // Data may travel on TCP sockets.
  bool rdma = false;            // Some of the pairs are RDMA rails.
  std::vector<RailPair> pairs;  // The fastest family comes first. Within a family, the pairs that
                                // join each side's Nth rail come before the others.
  std::optional<Error> incompatibility;  // Why some pairs were left out.
};

/// Throws `incompatible_peer` or `unreachable` when nothing could work.
LinkPlan plan_link(const NodeInfo& self, const NodeInfo& peer);

/// Whether the two share a loopback, and all other addresses.
bool same_network(const Place& a, const Place& b);

/// Returns the indexes of the pairs to stripe a transfer over. It picks those with the most ends
/// that the NIC matrices prefer for the two memory locations, and uses each NIC at most once.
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
