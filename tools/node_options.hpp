#pragma once

#include <string>
#include <string_view>

#include "command.hpp"
#include "farpoint/node/node.hpp"

namespace farpoint::tools {

/// Gives `command` the options that every command with a node takes.
void add_node_options(Command& command, NodeOptions& options);

/// Returns the timeout that a node with these options would use.
Duration timeout_of(const NodeOptions& options);

/// `NODE/SEGMENT`, split at the first slash.
struct SegmentName {
  std::string node;
  std::string segment;

  /// Throws `invalid_argument`.
  static SegmentName parse(std::string_view text);
  /// Returns the name, escaped for a terminal.
  std::string text() const;
};

/// A peer's segment, with the node and the endpoint that opened it.
struct Target {
  Target(const NodeOptions& options, const SegmentName& name);

  /// Throws `out_of_bounds` unless `size` bytes at `offset` are inside the segment.
  void require_inside(std::uint64_t offset, std::uint64_t size) const;

  std::string title;
  Node node;
  Endpoint endpoint;
  RemoteSegment segment;
};

}  // namespace farpoint::tools
