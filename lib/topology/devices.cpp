#include <net/if_arp.h>

#include <algorithm>
#include <cstdlib>

#include "base/format.hpp"
#include "base/network.hpp"
#include "farpoint/topology/gid.hpp"
#include "topology/machine.hpp"
#include "topology/sysfs.hpp"

namespace farpoint::topology {
namespace {

double leading_number(const std::string& file) {
  return std::max(0.0, std::strtod(read_attribute(file).c_str(), nullptr));
}

Place place_at(const Machine& machine, const std::string& pci_address) {
  const auto found = machine.places.find(pci_address);
  return found == machine.places.end() ? machine.anywhere() : found->second;
}

Device read_interface(const Machine& machine, const std::string& sysfs, const std::string& name,
                      bool addressed) {
  const std::string directory = sysfs + "/class/net/" + name;
  const std::string link = read_attribute(directory + "/type");
  Device device{.nic = {.name = name,
                        .kind = NicKind::ethernet,
                        .interface = name,
                        .up = read_attribute(directory + "/carrier") == "1"},
                .place = place_at(machine, interface_card(sysfs, name)),
                .infiniband = link == std::to_string(ARPHRD_INFINIBAND),
                .gbps = leading_number(directory + "/speed") / 1000};
  if (link == std::to_string(ARPHRD_LOOPBACK)) {
    device.excluded_because = "loopback";
  } else if (is_overlay(sysfs, name)) {
    device.excluded_because = overlay_reason;
  } else if (!addressed) {
    device.excluded_because = no_address_reason;
  }
  return device;
}

std::string interface_of(const std::string& directory, int port) {
  for (const std::string& file :
       {directory + "/parent", fmt::format("{}/ports/{}/gid_attrs/ndevs/0", directory, port)}) {
    if (std::string name = read_attribute(file); !name.empty()) return name;
  }
  for (const std::string& name : list_directory(directory + "/device/net")) {
    if (leading_number(fmt::format("{}/device/net/{}/dev_port", directory, name)) == port - 1) {
      return name;
    }
  }
  return {};
}

Device read_port(const Machine& machine, const std::string& sysfs, const std::string& name,
                 int port) {
  const std::string directory = sysfs + "/class/infiniband/" + name;
  const std::string attributes = fmt::format("{}/ports/{}/", directory, port);
  const std::string interface = interface_of(directory, port);
  std::string card = card_of(directory + "/device");
  if (card.empty() && !interface.empty()) card = interface_card(sysfs, interface);
  return {
      .nic = {name, NicKind::rdma, port, interface, port_active(name, port, sysfs)},
      .place = place_at(machine, card),
      .infiniband = read_attribute(attributes + "link_layer") == "InfiniBand",
      .gbps = leading_number(attributes + "rate"),
      .excluded_because = !interface.empty() && is_overlay(sysfs, interface) ? overlay_reason : ""};
}

}  // namespace

std::vector<Device> read_devices(const Machine& machine, const std::string& sysfs,
                                 const std::set<std::string>& addressed) {
  std::vector<Device> devices;
  for (const std::string& name : list_directory(sysfs + "/class/infiniband")) {
    for (const std::string& port :
         list_directory(fmt::format("{}/class/infiniband/{}/ports", sysfs, name))) {
      devices.push_back(read_port(machine, sysfs, name, std::stoi(port)));
    }
  }
  for (const std::string& name : list_directory(sysfs + "/class/net")) {
    // The bonding driver keeps a plain file here.
    if (name == "bonding_masters") continue;
    devices.push_back(read_interface(machine, sysfs, name, addressed.contains(name)));
  }
  return devices;
}

std::set<std::string> addressed_interfaces() {
  std::set<std::string> names;
  for (const InterfaceAddress& each : interface_addresses()) {
    if (!each.address.link_local()) names.insert(each.interface);
  }
  return names;
}

}  // namespace farpoint::topology
