#pragma once

// The items of a `devices` list, and the list that UCX_NET_DEVICES stands for.

#include <string>
#include <string_view>
#include <vector>

#include "topology/machine.hpp"

namespace farpoint::topology {

/// A list either names the devices to use or, if it starts with `^`, the devices to leave out of
/// the default choice. A name that ends in `?` is passed over while that device is unavailable.
class DeviceList {
 public:
  /// Throws `invalid_argument` if a `^` follows a name that is to be used.
  explicit DeviceList(const std::vector<std::string>& items);

  /// Whether the list replaces the default choice. A list of exclusions only narrows it.
  bool names_devices() const { return !named_.empty(); }
  bool excludes(const Nic& nic) const;
  /// Returns the ports of `devices` that the list names. Throws `not_found` for an absent name
  /// that has no `?`.
  std::vector<Nic> named_ports(const std::vector<Device>& devices) const;
  /// Returns the names with a `?` that `named_ports` passes over.
  std::vector<std::string> unavailable(const std::vector<Device>& devices) const;

 private:
  std::vector<std::string> named_;
  std::vector<std::string> excluded_;
};

/// Translates a value of UCX_NET_DEVICES into the `devices` list that means the same. An empty
/// result means the default choice.
std::string devices_from_ucx(std::string_view value);

/// Returns the names in UCX_NET_DEVICES that this machine cannot use now.
std::vector<std::string> unavailable_ucx_devices();

/// Translates UCX_NET_DEVICES. The first call warns of the names that are unavailable, as UCX does.
std::string ucx_net_devices();

}  // namespace farpoint::topology
