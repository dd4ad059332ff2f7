#pragma once

// A description of a machine, and the functions that read one. ranking.hpp chooses NICs from it.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/topology/topology.hpp"

namespace farpoint::topology {

struct Place {
  /// The NUMA nodes that are local to the device, or all of them if that is unknown.
  std::vector<unsigned> nodes{};
  /// The PCI bridges above the device, from the host bridge down.
  std::vector<std::string> bridges{};
  std::string pci_address{};
  /// The speed of the PCI link, or 0 if it is unknown.
  double gbps = 0;
};

struct NumaNode {
  unsigned index = 0;
  std::uint64_t bytes = 0;
  /// The distance to every NUMA node, by index, in the firmware's units.
  std::map<unsigned, std::uint64_t> distances{};
};

struct Gpu {
  std::string location{};
  std::string model{};
  Place place{};
};

/// A network interface, or one port of an RDMA device.
struct Device {
  Nic nic{};
  Place place{};
  bool infiniband = false;
  /// The speed of the port, or 0 if it is unknown.
  double gbps = 0;
  /// If not empty, this says why the device is used only when it is asked for by name.
  std::string excluded_because{};
};

inline constexpr const char* no_address_reason = "no IP address";

struct Machine {
  std::vector<NumaNode> nodes{};
  std::vector<Gpu> gpus{};
  std::vector<Device> devices{};
  /// Every PCI device, by address.
  std::map<std::string, Place> places{};

  Place anywhere() const;
};

/// Reads this machine, and places its devices by the topology file that NCCL would read, if any.
Machine this_machine();
/// Reads hwloc's XML or NCCL's, which may describe any machine. Throws `invalid_argument`.
Machine machine_from_xml(std::string_view xml);
/// The same for a file that is to be used here, where NCCL's only places this machine's devices.
Machine this_machine_by_xml(std::string_view xml);

inline constexpr unsigned network_class = 0x02;
inline constexpr unsigned infiniband_class = 0x0207;
/// Whether a PCI class, with its subclass, is that of a display controller or an accelerator.
inline bool is_gpu_class(unsigned pci_class) {
  return pci_class >> 8U == 0x03 || pci_class >> 8U == 0x12;
}

/// Reads the devices from sysfs, which unlike hwloc has virtual devices, link states and port
/// speeds. `addressed` holds the interfaces that have an IP address.
std::vector<Device> read_devices(const Machine& machine, const std::string& sysfs,
                                 const std::set<std::string>& addressed);
std::set<std::string> addressed_interfaces();

/// Returns N if `location` is `kind:N`.
std::optional<unsigned> location_index(std::string_view location, std::string_view kind);

/// Returns a PCI address in the form of sysfs, `0000:3b:00.0`. `text` may be in upper case, and
/// have a longer domain, as nvidia-smi prints it.
std::optional<std::string> parse_pci_address(std::string_view text);

/// Orders `mlx5_2` before `mlx5_10`.
bool natural_less(const std::string& left, const std::string& right);

}  // namespace farpoint::topology
