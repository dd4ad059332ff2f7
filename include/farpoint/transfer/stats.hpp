#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "farpoint/transfer/types.hpp"

namespace farpoint {

/// A node's counters for one peer, direction, pair of NICs and path. They keep counting across
/// reconnections and across the peer's restarts.
struct Traffic {
  /// `outgoing` operations were posted by this node, and `incoming` ones by the peer. Only the
  /// `carried` path has incoming counters, because a node does not see its peers' other accesses.
  enum class Direction { outgoing, incoming };

  std::string peer;
  Direction direction = Direction::outgoing;
  std::string transport;
  std::string local_device;  ///< Both devices are empty for shared memory.
  std::string remote_device;
  Path path = Path::carried;
  std::string reason;  ///< Why this transport, these rails and this path were chosen.

  /// The payload of puts, gets, messages and notifications, counted once it is acknowledged.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  /// Operations that have ended. A striped one counts on the rail that carried its last part. For
  /// incoming traffic, each block counts as an operation.
  std::uint64_t operations = 0;
  /// Operations that are posted and have not ended.
  std::uint64_t in_flight = 0;
  /// Operations and links that failed.
  std::uint64_t errors = 0;
  std::string last_error;
};

/// A snapshot of a node's rails and counters.
struct Stats {
  struct Rail {
    std::string transport;
    std::string device;
    bool up = true;
  };

  std::vector<Rail> rails;
  /// Sorted by peer. Beyond 4,096 entries, those that no link uses any more are dropped.
  std::vector<Traffic> traffic;
};

FARPOINT_API std::string_view to_string(Traffic::Direction direction);
/// Returns one line of JSON in ASCII, whose keys are the names of the fields above.
FARPOINT_API std::string to_json(const Stats& stats);
/// Returns Prometheus's text format, for the program to serve on its own metrics endpoint.
FARPOINT_API std::string to_prometheus(const Stats& stats);

}  // namespace farpoint
