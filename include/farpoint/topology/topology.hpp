#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/base/api.hpp"

namespace farpoint {

enum class NicKind { rdma, ethernet };

struct Nic {
  /// `mlx5_0` or `eth0`.
  std::string name{};
  NicKind kind = NicKind::rdma;
  /// An RDMA device's port, from 1.
  int port = 1;
  /// Its network interface: an Ethernet NIC's own name; empty for an RDMA device that has none.
  std::string interface {};
  /// False only for a NIC that was asked for by name and whose link is down.
  bool up = true;

  bool operator==(const Nic&) const = default;
};

struct NicChoice {
  std::vector<std::string> preferred{};
  /// The other usable NICs, nearest first.
  std::vector<std::string> others{};

  bool operator==(const NicChoice&) const = default;
};

/// By location: `cpu:N` (the OS's NUMA index), `cuda:N`, `rocm:N`, or the wildcard `*`.
using NicMatrix = std::map<std::string, NicChoice, std::less<>>;

/// Which NICs suit which memory. A plain value: its const members are thread-safe.
class FARPOINT_API Topology {
 public:
  /// This machine's usable RDMA devices or, if it has none, its Ethernet interfaces. With
  /// `devices` (`mlx5_0`, `mlx5_0:2`, `lo`, `docker0`), exactly those; an unknown one is
  /// `not_found`.
  static Topology discover(const std::vector<std::string>& devices = {});
  /// A file for use on this machine: hwloc's XML, or a matrix of NICs that this machine has.
  static Topology load(const std::string& file, const std::vector<std::string>& devices = {});
  /// hwloc's XML or a matrix, of any machine.
  static Topology parse(std::string_view text);

  /// Replaces the matrix, and `nics()`, with Mooncake's JSON. If this topology came from a machine,
  /// the JSON may name only that machine's devices. When it throws, nothing has changed.
  void read_json(std::string_view text);
  std::string to_json() const;

  /// Each NIC once. Disabling one does not move the others.
  const std::vector<Nic>& nics() const { return nics_; }
  /// The usable Ethernet interfaces, best first, also where `nics()` holds RDMA devices alone.
  const std::vector<Nic>& interfaces() const { return interfaces_; }
  const NicMatrix& matrix() const { return matrix_; }
  bool empty() const { return nics_.empty() && matrix_.empty(); }
  void clear() { *this = {}; }

  /// The enabled NICs for `location`; when no preferred one is left, the others become preferred.
  /// A location that has none gets the entry `*`, or without that every NIC.
  NicChoice choice(std::string_view location) const;

  /// An index into `nics()`, or nothing if none is enabled. Attempt 0 moves on to the location's
  /// next preferred NIC; attempts 1, 2, ... then visit every other NIC before any repeats.
  std::optional<std::size_t> select(std::string_view location, std::size_t attempt = 0);
  /// The same for transfers that overlap: each passes its own number as `turn` on every attempt.
  std::optional<std::size_t> select(std::string_view location, std::size_t attempt,
                                    std::size_t turn) const;

  /// Throw `not_found` for a NIC that is not in `nics()`.
  void disable(std::string_view nic);
  void enable(std::string_view nic);

 private:
  friend struct TopologyBuilder;
  std::size_t index_of(std::string_view nic) const;

  /// Every port of the machine, if there is a machine.
  std::optional<std::vector<Nic>> known_;
  std::vector<Nic> nics_;
  std::vector<Nic> interfaces_;
  NicMatrix matrix_;
  std::set<std::string, std::less<>> disabled_;
  std::map<std::string, std::size_t, std::less<>> turns_;
};

/// `cpu:N` for the page at `address`, or `*` when that is unknown, as for a page that nobody has
/// touched or for device memory. The memory is not read.
FARPOINT_API std::string location_of(const void* address);

/// Places the pages of a range at `cpu:N`, moving those that are already elsewhere. Throws
/// `invalid_argument` for another kind of location and `not_found` for a node that is not there.
FARPOINT_API void bind_memory(void* address, std::size_t size, std::string_view location);

}  // namespace farpoint
