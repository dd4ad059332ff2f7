#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "farpoint/transfer/types.hpp"

namespace farpoint {

/// What one node has moved to and from one peer, on one pair of rails and one path. The counts go
/// on across links, and across the peer's restarts.
struct Traffic {
  /// Who posted the operations. An owner sees only what is `carried`.
  enum class Direction { outgoing, incoming };

  std::string peer;
  Direction direction = Direction::outgoing;
  std::string transport;
  std::string local_device;  ///< Empty in shared memory, as is the other.
  std::string remote_device;
  Path path = Path::carried;
  std::string reason;  ///< Why this transport, these rails and this path were chosen.

  /// Of puts, gets, messages and notifications, once acknowledged. Headers do not count.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  /// Those that have ended, each on the rail that took its last part. Incoming, each block counts.
  std::uint64_t operations = 0;
  /// Operations that are posted and have not ended.
  std::uint64_t in_flight = 0;
  /// Operations and links that failed.
  std::uint64_t errors = 0;
  std::string last_error;
};

/// A node at one moment.
struct Stats {
  struct Rail {
    std::string transport;
    std::string device;
    bool up = true;
  };

  std::vector<Rail> rails;
  /// Sorted by peer. Past 4,096 entries, those of peers with no link are forgotten.
  std::vector<Traffic> traffic;
};

FARPOINT_API std::string_view to_string(Traffic::Direction direction);
/// One line of ASCII, with the fields' own names.
FARPOINT_API std::string to_json(const Stats& stats);
/// Prometheus's text format, for the program's own metrics endpoint.
FARPOINT_API std::string to_prometheus(const Stats& stats);

}  // namespace farpoint
