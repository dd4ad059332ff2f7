#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "farpoint/transfer/types.hpp"

namespace farpoint {

/// A histogram of the time from the posting of an operation to its end.
struct FARPOINT_API Latency {
  static constexpr std::size_t buckets = 29;

  /// The longest time that falls into a bucket: 125 ns, doubled for each next one up to 16.8 s. The
  /// last has no bound, and gives `Duration::max()`.
  static constexpr Duration bound(std::size_t bucket) {
    return bucket + 1 < buckets ? Duration(std::int64_t{125} << bucket) : Duration::max();
  }
  static constexpr std::size_t bucket_of(Duration time) {
    if (time <= bound(0)) return 0;
    const auto units = static_cast<std::uint64_t>((time.count() - 1) / bound(0).count());
    return std::min<std::size_t>(std::bit_width(units), buckets - 1);
  }

  std::uint64_t count() const;
  /// Returns the bound of the bucket within which that fraction of the operations, such as 0.99,
  /// has ended, or nothing if there are none. The true quantile may be as little as half of it.
  std::optional<Duration> quantile(double fraction) const;

  std::array<std::uint64_t, buckets> counts{};  ///< Each operation counts in one bucket only.
  Duration sum{};
};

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
  /// Of the outgoing operations that have succeeded. Where many short copies end inside the call,
  /// it is estimated from a sample of them.
  Latency latency{};
};

/// A snapshot of a node's rails and counters.
struct Stats {
  struct Rail {
    std::string transport;
    std::string device;
    bool up = true;
  };

  /// What has arrived and has not been read.
  struct Inbox {
    std::uint64_t notifications = 0;
    std::uint64_t messages = 0;
    std::uint64_t peer_events = 0;
    /// Those of the notifications and messages. A message of over 64 KiB waits at its sender, and
    /// adds none.
    std::uint64_t bytes = 0;
  };

  std::vector<Rail> rails;
  /// Sorted by peer. Beyond 4,096 entries, those that no link uses any more are dropped.
  std::vector<Traffic> traffic;
  Inbox inbox{};
};

FARPOINT_API std::string_view to_string(Traffic::Direction direction);
/// Returns one line of JSON in ASCII, whose keys are the names of the fields above, but for
/// `sum_ns`.
FARPOINT_API std::string to_json(const Stats& stats);
/// Returns Prometheus's text format, for the program to serve on its own metrics endpoint.
FARPOINT_API std::string to_prometheus(const Stats& stats);

}  // namespace farpoint
