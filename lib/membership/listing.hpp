#pragma once

#include <string>
#include <vector>

#include "farpoint/rendezvous/store.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

struct JobListing {
  struct Node {
    NodeInfo info;
    std::vector<SegmentInfo> segments;  // By name.
  };
  struct Damage {
    std::string key;     // Raw bytes: quote it before showing it.
    std::string reason;  // Safe to show, and names the key.
  };

  std::vector<Node> nodes;  // By name.
  std::vector<Damage> damaged;
};

/// The job as its store has it, without the nodes that a probe finds dead. It joins nothing and
/// writes nothing. Throws only the store's failures.
JobListing list_job(Store& store);

/// Calls `list_job` until it has `count` nodes or the deadline passes, and returns the last answer.
JobListing await_job(Store& store, std::size_t count, Deadline deadline);

/// For a node that serves the store, after it has left: waits up to 3 s for the members of ended
/// barriers to read how they ended. Never throws.
void await_barrier_members(Store& store);

}  // namespace farpoint::detail
