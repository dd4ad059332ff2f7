#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "farpoint/base/api.hpp"

namespace farpoint {

/// The kernel does not tell InfiniBand's own GIDs from RoCE v1's.
enum class GidType { roce_v1, roce_v2 };

/// One entry of a port's GID table.
struct Gid {
  int index = 0;
  /// All zero in an empty entry.
  std::array<std::uint8_t, 16> value{};
  GidType type = GidType::roce_v1;
  std::string interface {};
  /// The interface is a container bridge or a tunnel.
  bool overlay = false;

  /// The same selection: the same value at the same index.
  bool operator==(const Gid& other) const { return index == other.index && value == other.value; }
};

/// As an IPv6 address, with the index: `::ffff:10.0.0.1 (index 3)`.
FARPOINT_API std::string to_string(const Gid& gid);

/// The entries that are not empty, best first: RoCE v2 before v1, then routable before link-local,
/// then a physical interface before an overlay, then IPv4 before IPv6, then by index.
FARPOINT_API std::vector<Gid> rank_gids(std::vector<Gid> table);

/// The entries that are not empty, by index; none if the port is gone.
FARPOINT_API std::vector<Gid> read_gids(const std::string& device, int port,
                                        const std::string& sysfs = "/sys");
FARPOINT_API bool port_active(const std::string& device, int port,
                              const std::string& sysfs = "/sys");

struct ReprobeRequest {
  /// What the rail uses now.
  Gid current{};
  /// What the caller saw it use.
  Gid expected{};
  /// Selections that have failed. After a GID or port event it is empty; after a failed connection
  /// it includes `expected`.
  std::vector<Gid> tried{};
  /// The user chose the index.
  bool pinned = false;
};

struct ReprobePlan {
  enum class Action {
    pinned,     ///< Reprobing is off.
    stale,      ///< Someone else has already changed the selection.
    keep,       ///< The current one is the best untried one.
    exhausted,  ///< No untried one is left.
    rebuild,    ///< Move the rail to `gid`.
  };
  Action action = Action::keep;
  /// The new selection for `rebuild`, or else the current one.
  Gid gid{};
};

/// Decides a reprobe. `read_table` is not called when the answer is `pinned` or `stale`.
FARPOINT_API ReprobePlan plan_reprobe(const ReprobeRequest& request,
                                      const std::function<std::vector<Gid>()>& read_table);

}  // namespace farpoint
