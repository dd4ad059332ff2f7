// Made-up machines, in hwloc's XML.
#pragma once

#include <string>
#include <vector>

#include "farpoint/topology/topology.hpp"
#include "support/process.hpp"

namespace farpoint::test {

struct Card {
  std::string name{};
  bool infiniband = true;
  /// Of its PCI link, in GB/s.
  double speed = 16;
  /// Of each port: 4 is active and 1 is down.
  std::vector<int> states{4};
};

/// Each PCI device takes the next address, so that GPUs are numbered in the order of the calls.
class MachineXml {
 public:
  std::string rdma(const Card& card);
  std::string ethernet(const std::string& name);
  /// With the several OS devices that drivers make for one GPU.
  std::string gpu(const std::string& vendor = "10de");
  std::string pci_switch(const Strings& children);
  std::string host_bridge(const Strings& children);

  /// Adds a socket with one NUMA node.
  void socket(unsigned node, const Strings& host_bridges = {});
  std::string text() const;

 private:
  std::string device(const std::string& kind, const std::string& vendor, double speed,
                     const std::string& inside);

  unsigned bus_ = 0;
  unsigned nodes_ = 0;
  std::string sockets_;
};

/// Two sockets, each with two switches. Switch N holds mlx5_N and the GPUs 2N and 2N+1.
std::string eight_gpu_machine();

/// `preferred,... | others,...`
std::string shown(const Topology& topology, const std::string& location);
Strings nic_names(const std::vector<Nic>& nics);

}  // namespace farpoint::test
