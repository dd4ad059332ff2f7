#pragma once

// A machine as plain data, and the thin code that reads one. The decisions are in ranking.hpp.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/topology/topology.hpp"

namespace farpoint::topology {

struct Place {
  /// The NUMA nodes that are local to it; all of them when it has no place of its own.
  std::vector<unsigned> nodes{};
  /// From the host bridge down.
  std::vector<std::string> bridges{};
  std::string pci_address{};
  /// Of the PCI link; 0 when unknown.
  double gbps = 0;
};

struct NumaNode {
  unsigned index = 0;
  std::uint64_t bytes = 0;
  /// To every node, by index, in the firmware's units.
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
  /// Of the port; 0 when unknown.
  double gbps = 0;
  /// Why it is used only when named; empty if nothing speaks against it.
  std::string objection{};
};

struct Machine {
  std::vector<NumaNode> nodes{};
  std::vector<Gpu> gpus{};
  std::vector<Device> devices{};
  /// Every PCI device, by address.
  std::map<std::string, Place> places{};

  Place anywhere() const;
};

Machine this_machine();
/// Throws `invalid_argument`.
Machine machine_from_xml(std::string_view xml);

/// Linux's list, which unlike hwloc's has virtual devices, link states and port speeds.
/// `addressed` holds the interfaces that have an IP address.
std::vector<Device> read_devices(const Machine& machine, const std::string& sysfs,
                                 const std::set<std::string>& addressed);
std::set<std::string> addressed_interfaces();

/// Orders `mlx5_2` before `mlx5_10`.
bool natural_less(const std::string& left, const std::string& right);

}  // namespace farpoint::topology
