#pragma once

#include <string>
#include <string_view>

#include "command.hpp"
#include "farpoint/node/node.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::tools {

/// Gives `command` the options that every command with a node takes.
void add_node_options(Command& command, NodeOptions& options);

/// Returns the timeout that a node with these options would use.
Duration timeout_of(const NodeOptions& options);

/// Returns false if a node with these options would have the rendezvous `none`.
bool has_store(const NodeOptions& options);

/// Returns false if the transports are all within one host. Such a node refuses `listen`.
bool uses_network(NodeOptions options);

/// Throws `invalid_argument` if there is neither a store nor a token, so that no peer can be met.
void require_store_or_token(const NodeOptions& options);

/// Returns the options for a node that only dials. If nobody could learn its address, it listens on
/// loopback alone.
NodeOptions for_dialling(NodeOptions options);

/// Returns each address that the node tells its peers to dial, as `HOST:PORT`.
std::vector<std::string> addresses_of(const detail::NodeInfo& node);

/// `NODE/SEGMENT`, split at the first slash. NODE may be `HOST:PORT`.
struct SegmentName {
  std::string node;
  std::string segment;

  /// Throws `invalid_argument`.
  static SegmentName parse(std::string_view text);
  /// Returns the name, escaped for a terminal.
  std::string text() const;
};

}  // namespace farpoint::tools
