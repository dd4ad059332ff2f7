#pragma once

// A probe asks a node's kernel whether the node exists. No thread of the node takes part, so a
// stopped or busy node still counts as alive.

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/system.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// All that a probe needs to know about a node.
struct Presence {
  struct TcpAddress {
    std::string host;  // In numeric form.
    std::uint16_t port = 0;
  };
  static constexpr std::size_t max_ports = 4;

  std::uint64_t incarnation = 0;
  Place place;
  std::int64_t pid = 0;
  std::uint64_t start_time = 0;  // When the process started, in ticks since boot, or zero.
  std::uint64_t born = 0;  // When the node started, in nanoseconds of its host's steady clock.
  std::vector<TcpAddress> ports;  // Where other hosts probe it.
};

/// The sockets that probes connect to. They are open for as long as the node lives.
class PresenceSockets {
 public:
  PresenceSockets(const NodeInfo& self, const std::vector<std::string>& interfaces);

  const Presence& presence() const { return presence_; }
  /// Closes the connections that other programs have left in the accept queues.
  void drain_accept_queues();
  /// Closes the sockets, after which probes find the node dead.
  void close();

 private:
  Presence presence_;
  std::mutex mutex_;
  Fd local_;
  std::vector<Fd> ports_;
};

enum class Liveness { alive, dead, unknown };

/// This many nodes on other hosts are probed in parallel, within one `probe_timeout`.
inline constexpr std::size_t probe_batch = 32;
inline constexpr std::chrono::milliseconds probe_timeout{250};

std::vector<Liveness> probe(std::span<const Presence> nodes);
inline Liveness probe(const Presence& node) { return probe({&node, 1}).front(); }

/// Returns when this process started, or zero if /proc does not say.
std::uint64_t own_start_time();
/// Probes a process of this PID namespace. `start_time` detects a pid that has been reused.
Liveness probe_process(std::int64_t pid, std::uint64_t start_time);

}  // namespace farpoint::detail
