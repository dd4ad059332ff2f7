#pragma once

// How `put`, `get` and `stat` reach a node. They visit the job: they read the node's record from
// the store and write none of their own, so the members never see them come, go or die.

#include <string>

#include "node_options.hpp"

namespace farpoint::tools {

struct VisitOptions {
  NodeOptions node;
  bool join = false;  // Become a member after all, so that the peer can dial this node.
};

/// Gives `command` the options of every node, and `--join`.
void add_visit_options(Command& command, VisitOptions& options);

/// Makes a node, and connects it to `peer`, which is a name or `HOST:PORT`.
struct Connection {
  Connection(const VisitOptions& options, const std::string& peer);

  Node node;
  Endpoint endpoint;
};

/// A peer's segment, with the node and the endpoint that opened it.
struct Target : Connection {
  Target(const VisitOptions& options, const SegmentName& name);

  /// Throws `out_of_bounds` unless `size` bytes at `offset` are inside the segment.
  void require_inside(std::uint64_t offset, std::uint64_t size) const;

  std::string title;
  RemoteSegment segment;
};

}  // namespace farpoint::tools
