// Turns the tree of an NCCL topology file into the places of a Machine.

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/log.hpp"
#include "base/system.hpp"
#include "topology/file.hpp"
#include "topology/nccl_xml.hpp"

namespace farpoint::topology {
namespace {

constexpr const char* nccl_default_file = "/var/run/nvidia-topologyd/virtualTopology.xml";

/// Returns where the tree has the device, or else the nearest of its bridges.
std::optional<Place> place_in(const NcclTree& tree, const Place& own) {
  if (own.pci_address.empty()) return std::nullopt;
  // NCCL knows all the functions of a card by the address of its first.
  const std::string card = own.pci_address.substr(0, own.pci_address.size() - 1) + "0";
  for (const std::string& address : {own.pci_address, card}) {
    if (const auto found = tree.devices.find(address); found != tree.devices.end())
      return found->second.place;
  }
  for (auto below = own.bridges.end(); below != own.bridges.begin(); --below) {
    const auto found = tree.devices.find(below[-1]);
    if (found == tree.devices.end()) continue;
    Place place{.nodes = found->second.place.nodes, .bridges = found->second.place.bridges};
    place.bridges.insert(place.bridges.end(), below - 1, own.bridges.end());
    return place;
  }
  return std::nullopt;
}

}  // namespace

Machine with_nccl_places(Machine machine, const NcclTree& tree) {
  const auto move = [&](Place& own) {
    const std::optional<Place> told = place_in(tree, own);
    if (!told) return;
    own.bridges = told->bridges;
    if (told->gbps > 0) own.gbps = told->gbps;
    // A file may be meant for a larger VM, which has NUMA nodes that this one lacks.
    if (!told->nodes.empty() &&
        std::ranges::count(machine.nodes, told->nodes[0], &NumaNode::index) != 0)
      own.nodes = told->nodes;
  };
  for (Gpu& gpu : machine.gpus) move(gpu.place);
  for (Device& device : machine.devices) move(device.place);
  return machine;
}

Machine machine_from_nccl(const NcclTree& tree) {
  constexpr unsigned amd = 0x1002;
  Machine machine;
  for (const unsigned index : tree.nodes) {
    NumaNode& node = machine.nodes.emplace_back(NumaNode{.index = index});
    for (const unsigned other : tree.nodes) node.distances[other] = other == index ? 10 : 20;
  }
  std::map<std::string_view, unsigned> gpus;
  for (const auto& [address, device] : tree.devices) {
    Place place = device.place;
    if (place.nodes.empty()) place.nodes = machine.anywhere().nodes;
    if (is_gpu_class(device.pci_class)) {
      const std::string_view kind = device.vendor == amd ? "rocm" : "cuda";
      machine.gpus.push_back({fmt::format("{}:{}", kind, gpus[kind]++), "", place});
    }
    std::vector<Device> ports = device.ports;
    if (ports.empty() && device.pci_class >> 8U == network_class)
      ports.push_back({.nic = {.name = address}});
    for (Device& port : ports) {
      port.place = place;
      port.infiniband = device.pci_class == infiniband_class;
      machine.devices.push_back(std::move(port));
    }
  }
  return machine;
}

Machine with_nccl_file(Machine machine) {
  std::string file = environment("NCCL_TOPO_FILE");
  if (file.empty() && access(nccl_default_file, F_OK) == 0) file = nccl_default_file;
  if (file.empty()) return machine;
  try {
    return with_file(file, [&](std::string_view text) {
      const std::optional<NcclTree> tree = parse_nccl_xml(text);
      if (!tree) throw Error(errc::invalid_argument, "this is not NCCL's XML");
      return with_nccl_places(machine, *tree);
    });
  } catch (const Error& error) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      log::warn("going by the PCI tree that this machine shows, and not by NCCL's: {}",
                error.what());
    });
    return machine;
  }
}

}  // namespace farpoint::topology
