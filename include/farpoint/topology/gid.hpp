#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "farpoint/base/api.hpp"

namespace farpoint {

/// The kernel reports InfiniBand's own GIDs as RoCE v1.
enum class GidType { roce_v1, roce_v2 };

/// One entry of a port's GID table.
struct Gid {
  int index = 0;
  /// The GID itself, which is all zero in an empty entry.
  std::array<std::uint8_t, 16> value{};
  GidType type = GidType::roce_v1;
  std::string interface {};
  /// Whether the interface is a container bridge or a tunnel.
  bool overlay = false;

  /// Two entries are equal if they have the same value at the same index.
  bool operator==(const Gid& other) const { return index == other.index && value == other.value; }
};

/// Formats the GID as an IPv6 address with its index: `::ffff:10.0.0.1 (index 3)`.
FARPOINT_API std::string to_string(const Gid& gid);

/// Drops the empty entries and sorts the rest, best first: RoCE v2 before v1, then routable before
/// link-local, then a physical interface before an overlay, then IPv4 before IPv6, then by index.
FARPOINT_API std::vector<Gid> rank_gids(std::vector<Gid> table);

/// Reads the non-empty entries of a port's GID table, in order of index. The result is empty if the
/// port does not exist.
FARPOINT_API std::vector<Gid> read_gids(const std::string& device, int port,
                                        const std::string& sysfs = "/sys");
FARPOINT_API bool port_active(const std::string& device, int port,
                              const std::string& sysfs = "/sys");

struct ReprobeRequest {
  /// The GID that the rail (Farpoint's UCP worker for one NIC) uses now.
  Gid current{};
  /// The GID that the rail used when the caller decided to reprobe.
  Gid expected{};
  /// The GIDs that have failed. Leave it empty after a GID or port event, and include `expected`
  /// after a failed connection.
  std::vector<Gid> tried{};
  /// Whether the user fixed the GID index, so that Farpoint must not change it.
  bool pinned = false;
};

struct ReprobePlan {
  enum class Action {
    pinned,     ///< The user fixed the index, so nothing changes.
    stale,      ///< The rail's GID has changed since the caller saw it.
    keep,       ///< The current GID is the best one that has not failed.
    exhausted,  ///< Every GID has failed.
    rebuild,    ///< Move the rail to `gid`.
  };
  Action action = Action::keep;
  /// The new GID if the action is `rebuild`, and otherwise the current one.
  Gid gid{};
};

/// Decides whether a rail should move to another GID, which is called a reprobe. `read_table`
/// returns the port's GID table, and is not called if the action is `pinned` or `stale`.
FARPOINT_API ReprobePlan plan_reprobe(const ReprobeRequest& request,
                                      const std::function<std::vector<Gid>()>& read_table);

}  // namespace farpoint
