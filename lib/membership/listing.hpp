#pragma once

#include <string>
#include <vector>

#include "farpoint/rendezvous/store.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

struct JobListing {
  struct Node {
    NodeInfo info;
    std::vector<SegmentInfo> segments;  // Sorted by name.
  };
  struct Damage {
    std::string key;     // Arbitrary bytes, so quote it before printing it.
    std::string reason;  // A printable message that includes the key.
  };

  std::vector<Node> nodes;  // Sorted by name.
  std::vector<Damage> damaged;
};

/// Lists the nodes and segments in the store, except the dead nodes of this host, once there
/// are `count` nodes or the deadline has passed. It writes nothing, and throws only the store's
/// errors.
JobListing await_job(Store& store, std::size_t count, Deadline deadline);

/// Waits up to 3 s for the members of finished barriers to read their outcomes. A node that hosts
/// the store's server calls this before it stops the server. Never throws.
void await_barrier_members(Store& store);

}  // namespace farpoint::detail
