// A Node in another process, used through the public API alone.
#pragma once

#include "farpoint/farpoint.hpp"
#include "support/peer.hpp"

namespace farpoint::test {

/// Options for a node on loopback.
NodeOptions on_loopback(const std::string& url, const std::string& name);

/// `finish` makes it leave. It takes the commands in remote_node.cpp.
class RemoteNode : public Peer {
 public:
  /// Starts the process but not its Node. Of `options`, only the name, URL, devices, lease and
  /// `serve` are used.
  explicit RemoteNode(const NodeOptions& options, const Strings& prefix = {});

  /// Sends a command. Returns "ok", the command's own answer, or `describe` of its error.
  std::string ask(const std::string& command) {
    send(command);
    return receive();
  }
  /// Makes the Node, with a segment "kv", or throws.
  void start();
};

inline constexpr std::size_t kv_size = std::size_t{1} << 20U;

/// Whether a segment's worth of bytes that depend on `seed` come back as they were put.
bool round_trip(const Endpoint& endpoint, const RemoteSegment& segment, unsigned seed);
/// `describe` of the node's next peer event.
std::string next_event(const Node& node);

}  // namespace farpoint::test
