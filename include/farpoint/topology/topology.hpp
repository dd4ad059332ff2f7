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
  /// The name of the device, such as `mlx5_0` or `eth0`.
  std::string name{};
  NicKind kind = NicKind::rdma;
  /// The port of an RDMA device, counted from 1.
  int port = 1;
  /// The network interface. It equals `name` for an Ethernet NIC, and is empty for an RDMA device
  /// that has no interface.
  std::string interface {};
  /// Whether the link is up. A NIC whose link is down is listed only if it was asked for by name.
  bool up = true;
  /// The speed of its port or of its PCI link, whichever is slower, or 0 if neither is known.
  double gbps = 0;

  bool operator==(const Nic&) const = default;
};

struct NicChoice {
  std::vector<std::string> preferred{};
  /// The other usable NICs, nearest first.
  std::vector<std::string> others{};

  bool operator==(const NicChoice&) const = default;
};

/// The NICs to use for each memory location. A location is `cpu:N` (N is the operating system's
/// NUMA index), `cuda:N`, `rocm:N`, a GPU's PCI address such as `pci:0000:3b:00.0`, or the wildcard
/// `*`.
using NicMatrix = std::map<std::string, NicChoice, std::less<>>;

/// Says which NICs are nearest to which memory. It is a copyable value, and its const members are
/// thread-safe.
class FARPOINT_API Topology {
 public:
  /// Finds this machine's usable RDMA devices or, if it has none, its Ethernet interfaces. If
  /// `devices` is given (such as `mlx5_0`, `mlx5_0:2`, `lo` or `docker0`), exactly those are used,
  /// and an unknown one throws `not_found`, unless its name ends in `?`. A list that starts with
  /// `^` (such as `^docker0`, `eth1`) means the default choice without those devices. The file in
  /// `NCCL_TOPO_FILE`, if any, says where the devices are.
  static Topology discover(const std::vector<std::string>& devices = {});
  /// Reads a file for use on this machine. It holds hwloc's XML, NCCL's XML, which says where
  /// this machine's devices are, or a JSON matrix that names only NICs of this machine.
  static Topology load(const std::string& file, const std::vector<std::string>& devices = {});
  /// Parses hwloc's XML, NCCL's XML or a JSON matrix, which may describe any machine.
  static Topology parse(std::string_view text);

  /// Replaces the matrix and `nics()` with those of `text`, which is in Mooncake's JSON format. If
  /// this topology describes a machine, the JSON may name only that machine's devices. If the call
  /// throws, nothing has changed.
  void read_json(std::string_view text);
  std::string to_json() const;

  /// Lists each NIC once. Disabling a NIC does not change any index.
  const std::vector<Nic>& nics() const { return nics_; }
  /// The usable Ethernet interfaces, best first, even if `nics()` holds only RDMA devices.
  const std::vector<Nic>& interfaces() const { return interfaces_; }
  const NicMatrix& matrix() const { return matrix_; }
  /// Maps each GPU's `pci:` location to its key in `matrix()`. It is empty after `read_json`, since
  /// a matrix does not tell which GPU its `cuda:N` is.
  const std::map<std::string, std::string, std::less<>>& gpus() const { return gpus_; }
  bool empty() const { return nics_.empty() && matrix_.empty(); }
  void clear() { *this = {}; }

  /// Returns the enabled NICs for `location`. If all its preferred NICs are disabled, the others
  /// become preferred. A location without NICs uses the entry `*`, or failing that every NIC.
  NicChoice choice(std::string_view location) const;

  /// Picks a NIC for `location`. Returns its index in `nics()`, or nothing if no NIC is enabled.
  /// Attempt 0 takes the preferred NICs in turn. Retries (attempts 1, 2, ...) visit every other NIC
  /// before any repeats.
  std::optional<std::size_t> select(std::string_view location, std::size_t attempt = 0);
  /// Picks a NIC without changing the topology, for concurrent transfers. Each transfer passes its
  /// own sequence number as `turn`, the same on all its attempts.
  std::optional<std::size_t> select(std::string_view location, std::size_t attempt,
                                    std::size_t turn) const;

  /// Both throw `not_found` for a NIC that is not in `nics()`.
  void disable(std::string_view nic);
  void enable(std::string_view nic);

 private:
  friend struct TopologyBuilder;
  std::size_t index_of(std::string_view nic) const;

  /// Every port of the machine. It is unset if this topology was parsed from a matrix alone.
  std::optional<std::vector<Nic>> known_;
  std::vector<Nic> nics_;
  std::vector<Nic> interfaces_;
  NicMatrix matrix_;
  std::map<std::string, std::string, std::less<>> gpus_;
  std::set<std::string, std::less<>> disabled_;
  std::map<std::string, std::size_t, std::less<>> turns_;
};

/// Returns `cpu:N` for the NUMA node that holds the page at `address`. Returns `*` if that is
/// unknown, as for device memory or a page that was never touched. The memory is not read.
FARPOINT_API std::string location_of(const void* address);

/// Binds the pages of a range to the NUMA node `cpu:N`, and moves those that are elsewhere. Throws
/// `invalid_argument` for another kind of location, and `not_found` if there is no such node.
FARPOINT_API void bind_memory(void* address, std::size_t size, std::string_view location);

}  // namespace farpoint
