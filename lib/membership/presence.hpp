#pragma once

// What identifies a node to a probe, and the probe of a node on this host. That probe asks the
// kernel. No thread of the node takes part, so a stopped or busy node still counts as alive.

#include <cstdint>
#include <mutex>
#include <vector>

#include "base/system.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// All that a probe needs to know about a node.
struct Presence {
  std::uint64_t incarnation = 0;
  Place place;
  std::int64_t pid = 0;
  std::uint64_t start_time = 0;  // When the process started, in ticks since boot, or zero.
  std::uint64_t born = 0;  // When the node started, in nanoseconds of its host's steady clock.
  std::vector<NodeAddress> addresses;  // Where other hosts probe it.
};

/// This node's presence, with the abstract Unix socket that shows it to probes on this host.
class OwnPresence {
 public:
  explicit OwnPresence(const NodeInfo& self);

  Presence get() const;
  void set_addresses(std::vector<NodeAddress> addresses);
  /// Closes the socket, after which probes on this host find the node dead.
  void close();

 private:
  mutable std::mutex mutex_;
  Presence presence_;
  Fd socket_;
};

/// What a probe found. Of the results at a node's several addresses, the greatest counts.
enum class Liveness {
  unknown,
  refused,  // An address refused, or another program answered. A firewall does that too.
  stopped,  // An address accepted the connection, and nothing answered on it.
  alive,
  dead,  // Only the kernel of the node's host can show this.
};

inline bool shows_life(Liveness result) {
  return result == Liveness::alive || result == Liveness::stopped;
}

/// Returns `unknown` for a node that shares neither its pids nor its network with `here`.
Liveness probe_on_this_host(const Presence& node, const Place& here);

/// Returns when this process started, or zero if /proc does not say.
std::uint64_t own_start_time();
/// Probes a process of this PID namespace. `start_time` detects a pid that has been reused.
Liveness probe_process(std::int64_t pid, std::uint64_t start_time);

}  // namespace farpoint::detail
