#pragma once

// Which NICs to use, and for which memory: pure functions of a Machine.

#include "topology/machine.hpp"

namespace farpoint::topology {

struct LeftOut {
  Device device;
  std::string reason;
};

struct Selection {
  /// One port of each, by name.
  std::vector<Device> used;
  std::vector<LeftOut> left_out;
};

/// The `named` devices, or without any, those that Farpoint would choose. Throws `not_found`.
Selection select_devices(const Machine& machine, const std::vector<std::string>& named);

NicMatrix rank_nics(const Machine& machine, const std::vector<Device>& used);

/// The slower of its port and its PCI link; 0 when neither is known.
double speed_of(const Device& device);

/// The entry of `ports` that `name` or `name:port` means: without a port, the first that is up.
const Nic* find_nic(const std::vector<Nic>& ports, std::string_view name);
std::string names_of(const std::vector<Nic>& ports);

}  // namespace farpoint::topology

namespace farpoint {

struct TopologyBuilder {
  static Topology from(const topology::Machine& machine,
                       const std::vector<std::string>& named = {});
  /// Checked against this machine, and cut down to `devices` if there are any.
  static Topology from_matrix(std::string_view text, const std::vector<std::string>& devices);
};

}  // namespace farpoint
