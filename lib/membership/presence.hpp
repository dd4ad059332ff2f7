#pragma once

// Whether a node lives is asked of its kernel, never of its threads, so a stopped or busy node
// answers as well as any other.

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
  struct Port {
    std::string address;  // Numeric.
    std::uint16_t number = 0;
  };
  static constexpr std::size_t max_ports = 4;

  std::uint64_t incarnation = 0;
  Place place;
  std::int64_t pid = 0;
  std::uint64_t start_time = 0;  // The process's, in ticks since boot; zero when it is not known.
  std::uint64_t born = 0;        // The node's, in nanoseconds of its host's steady clock.
  std::vector<Port> ports;
};

/// The sockets that exist for as long as a node does.
class Beacon {
 public:
  Beacon(const NodeInfo& self, const std::vector<std::string>& interfaces);

  const Presence& presence() const { return presence_; }
  /// Drops the connections that strangers have left in the ports' queues.
  void sweep();
  /// From now on probes find the node dead.
  void close();

 private:
  Presence presence_;
  std::mutex mutex_;
  Fd local_;
  std::vector<Fd> ports_;
};

enum class Liveness { alive, dead, unknown };

/// So many nodes on other hosts are probed at once, and cost at most one `probe_patience`.
inline constexpr std::size_t probe_batch = 32;
inline constexpr std::chrono::milliseconds probe_patience{250};

std::vector<Liveness> probe(std::span<const Presence> nodes);
inline Liveness probe(const Presence& node) { return probe({&node, 1}).front(); }

}  // namespace farpoint::detail
