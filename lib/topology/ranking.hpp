#pragma once

// Pure functions of a Machine that choose which NICs to use, and for which memory.

#include "topology/machine.hpp"

namespace farpoint::topology {

struct LeftOut {
  Device device;
  std::string reason;
};

struct Selection {
  /// One port of each device that is used, sorted by name.
  std::vector<Device> used;
  std::vector<LeftOut> left_out;
};

/// Selects the devices that `named`, a `DeviceList`, asks for. Throws `not_found`.
Selection select_devices(const Machine& machine, const std::vector<std::string>& named);

NicMatrix rank_nics(const Machine& machine, const std::vector<Device>& used);

/// Returns the speed of the port or of the PCI link, whichever is slower, or 0 if neither is known.
double speed_of(const Device& device);

/// Finds `name` or `name:port` in `ports`. A bare name means the device's first port that is up.
const Nic* find_nic(const std::vector<Nic>& ports, std::string_view name);
std::string names_of(const std::vector<Nic>& ports);

}  // namespace farpoint::topology

namespace farpoint {

struct TopologyBuilder {
  static Topology from(const topology::Machine& machine,
                       const std::vector<std::string>& named = {});
  /// Checks a matrix against this machine, and keeps only `devices` if any are given.
  static Topology from_matrix(std::string_view text, const std::vector<std::string>& devices);
};

}  // namespace farpoint
