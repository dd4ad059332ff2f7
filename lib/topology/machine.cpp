#include "topology/machine.hpp"

#include <hwloc.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "topology/nccl_xml.hpp"
#include "topology/sysfs.hpp"

namespace farpoint::topology {
namespace {

using Hwloc = Owned<hwloc_topology, hwloc_topology_destroy>;

Hwloc new_hwloc() {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) throw system_error("cannot start hwloc");
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_cache_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_io_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_ALL);
  return Hwloc(raw);
}

std::vector<hwloc_obj_t> objects(const Hwloc& tree, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> all;
  for (hwloc_obj_t each = nullptr; (each = hwloc_get_next_obj_by_type(tree.get(), type, each));) {
    all.push_back(each);
  }
  return all;
}

std::string info(hwloc_obj_t object, const std::string& name) {
  const char* value = hwloc_obj_get_info_by_name(object, name.c_str());
  return value == nullptr ? "" : value;
}

std::string address_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func);
}

std::string bridge_name(const hwloc_obj_attr_u::hwloc_bridge_attr_s& bridge) {
  if (bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) return address_of(bridge.upstream.pci);
  return fmt::format("{:04x}:{:02x}", bridge.downstream.pci.domain,
                     bridge.downstream.pci.secondary_bus);
}

Place place_of(const Hwloc& tree, hwloc_obj_t object) {
  Place place;
  for (; hwloc_obj_type_is_io(object->type) != 0; object = object->parent) {
    if (object->type == HWLOC_OBJ_BRIDGE) {
      place.bridges.insert(place.bridges.begin(), bridge_name(object->attr->bridge));
    } else if (object->type == HWLOC_OBJ_PCI_DEVICE) {
      place.pci_address = address_of(object->attr->pcidev);
      place.gbps = 8 * object->attr->pcidev.linkspeed;
    }
  }
  for (hwloc_obj_t node : objects(tree, HWLOC_OBJ_NUMANODE)) {
    if (hwloc_bitmap_isincluded(node->nodeset, object->nodeset) != 0) {
      place.nodes.push_back(node->os_index);
    }
  }
  std::ranges::sort(place.nodes);
  return place;
}

/// Guesses the ACPI distance between two NUMA nodes, for a machine that reports none.
std::uint64_t guess_distance(const Hwloc& tree, hwloc_obj_t from, hwloc_obj_t to) {
  if (from == to) return 10;
  hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(tree.get(), HWLOC_OBJ_PACKAGE, from);
  const bool together =
      package != nullptr && hwloc_bitmap_isincluded(to->nodeset, package->nodeset) != 0;
  return together ? 12 : 20;
}

std::vector<NumaNode> read_nodes(const Hwloc& tree) {
  hwloc_distances_s* table = nullptr;
  unsigned count = 1;
  hwloc_distances_get_by_type(tree.get(), HWLOC_OBJ_NUMANODE, &count, &table,
                              HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
  const std::vector<hwloc_obj_t> all = objects(tree, HWLOC_OBJ_NUMANODE);
  std::vector<NumaNode> nodes;
  for (hwloc_obj_t from : all) {
    NumaNode node{.index = from->os_index, .bytes = from->attr->numanode.local_memory};
    for (hwloc_obj_t to : all) {
      hwloc_uint64_t there = guess_distance(tree, from, to);
      hwloc_uint64_t back = 0;
      if (table != nullptr) hwloc_distances_obj_pair_values(table, from, to, &there, &back);
      node.distances[to->os_index] = there;
    }
    nodes.push_back(std::move(node));
  }
  if (table != nullptr) hwloc_distances_release(tree.get(), table);
  std::ranges::sort(nodes, {}, &NumaNode::index);
  return nodes;
}

struct GpuVendor {
  unsigned id;
  std::string_view location;
  /// The prefix of hwloc's names for the devices that the vendor's runtime has numbered.
  std::string_view runtime;
};

std::optional<unsigned> runtime_index(hwloc_obj_t gpu, std::string_view runtime) {
  for (hwloc_obj_t child = gpu->io_first_child; child != nullptr; child = child->next_sibling) {
    const std::string_view name = child->name == nullptr ? "" : child->name;
    if (!name.starts_with(runtime)) continue;
    if (const auto index = parse_integer<unsigned>(name.substr(runtime.size()))) return index;
  }
  return std::nullopt;
}

/// GPUs get the runtime's numbers if it saw them all, and are otherwise numbered in PCI order.
void add_gpus(const Hwloc& tree, const GpuVendor& vendor, std::vector<Gpu>& gpus) {
  std::map<std::string, hwloc_obj_t> by_address;
  std::map<unsigned, hwloc_obj_t> by_index;
  for (hwloc_obj_t device : objects(tree, HWLOC_OBJ_PCI_DEVICE)) {
    const auto& pci = device->attr->pcidev;
    if (pci.vendor_id != vendor.id || !is_gpu_class(pci.class_id)) continue;
    by_address[address_of(pci)] = device;
    if (const auto index = runtime_index(device, vendor.runtime)) by_index[*index] = device;
  }
  if (by_index.size() != by_address.size()) {
    by_index.clear();
    for (const auto& [address, device] : by_address) by_index.emplace(by_index.size(), device);
  }
  for (const auto& [index, device] : by_index) {
    gpus.push_back({fmt::format("{}:{}", vendor.location, index), info(device, "PCIDevice"),
                    place_of(tree, device)});
  }
}

Machine read_machine(const Hwloc& tree) {
  Machine machine{.nodes = read_nodes(tree)};
  add_gpus(tree, {0x10de, "cuda", "cuda"}, machine.gpus);
  add_gpus(tree, {0x1002, "rocm", "rsmi"}, machine.gpus);
  for (hwloc_obj_t device : objects(tree, HWLOC_OBJ_PCI_DEVICE)) {
    machine.places[address_of(device->attr->pcidev)] = place_of(tree, device);
  }
  return machine;
}

bool is_device(hwloc_obj_t object, hwloc_obj_osdev_type_t type) {
  return object->type == HWLOC_OBJ_OS_DEVICE && object->attr->osdev.type == type &&
         object->name != nullptr;
}

std::string interface_beside(hwloc_obj_t rdma, int port) {
  if (rdma->parent->type != HWLOC_OBJ_PCI_DEVICE) return {};
  for (hwloc_obj_t each = rdma->parent->io_first_child; each != nullptr;
       each = each->next_sibling) {
    if (!is_device(each, HWLOC_OBJ_OSDEV_NETWORK)) continue;
    const std::string its_port = info(each, "Port");
    if (its_port.empty() || its_port == std::to_string(port)) return each->name;
  }
  return {};
}

void add_ports(const Hwloc& tree, hwloc_obj_t rdma, std::vector<Device>& devices) {
  const bool infiniband_card = rdma->parent->type == HWLOC_OBJ_PCI_DEVICE &&
                               rdma->parent->attr->pcidev.class_id == infiniband_class;
  for (int port = 1;; ++port) {
    const std::string state = info(rdma, fmt::format("Port{}State", port));
    if (state.empty() && port > 1) return;
    const std::string lid = info(rdma, fmt::format("Port{}LID", port));
    const bool up = state.empty() || state == "4";
    devices.push_back({.nic = {rdma->name, NicKind::rdma, port, interface_beside(rdma, port), up},
                       .place = place_of(tree, rdma),
                       .infiniband = infiniband_card || (!lid.empty() && lid != "0x0")});
  }
}

std::vector<Device> recorded_devices(const Hwloc& tree) {
  std::vector<Device> devices;
  for (hwloc_obj_t each : objects(tree, HWLOC_OBJ_OS_DEVICE)) {
    if (is_device(each, HWLOC_OBJ_OSDEV_OPENFABRICS)) {
      add_ports(tree, each, devices);
    } else if (is_device(each, HWLOC_OBJ_OSDEV_NETWORK)) {
      devices.push_back(
          {.nic = {.name = each->name, .kind = NicKind::ethernet, .interface = each->name},
           .place = place_of(tree, each),
           .excluded_because = has_overlay_name(each->name) ? overlay_reason : ""});
    }
  }
  return devices;
}

Machine visible_machine() {
  const Hwloc tree = new_hwloc();
  // Finding OS devices would start every GPU runtime and connect to X displays, and the x86 back
  // end would move this thread over every core.
  hwloc_topology_set_type_filter(tree.get(), HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_components(tree.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  // The Linux back end finds the PCI devices too. The pci one adds only their names, and leaks.
  hwloc_topology_set_components(tree.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "pci");
  if (hwloc_topology_load(tree.get()) != 0) throw system_error("hwloc cannot read this machine");
  Machine machine = read_machine(tree);
  machine.devices = read_devices(machine, "/sys", addressed_interfaces());
  return machine;
}

Machine machine_from_hwloc(std::string_view xml) {
  if (xml.find("<topology") == std::string_view::npos) {
    throw Error(errc::invalid_argument,
                "this is damaged, or another kind of XML than hwloc's and NCCL's; make one on that "
                "machine with `lstopo machine.xml`");
  }
  const Hwloc tree = new_hwloc();
  const std::string text(xml);
  if (hwloc_topology_set_xmlbuffer(tree.get(), text.c_str(), static_cast<int>(text.size() + 1)) !=
          0 ||
      hwloc_topology_load(tree.get()) != 0) {
    throw make_error(
        errc::invalid_argument,
        "hwloc {} cannot read this XML: it is damaged, is from a later hwloc, or needs "
        "hwloc's libxml2 plugin (Debian: libhwloc-plugins). HWLOC_XML_VERBOSE=1 says more",
        HWLOC_VERSION);
  }
  Machine machine = read_machine(tree);
  machine.devices = recorded_devices(tree);
  return machine;
}

}  // namespace

Place Machine::anywhere() const {
  Place place;
  for (const NumaNode& node : nodes) place.nodes.push_back(node.index);
  return place;
}

Machine this_machine() { return with_nccl_file(visible_machine()); }

Machine machine_from_xml(std::string_view xml) {
  const std::optional<NcclTree> tree = parse_nccl_xml(xml);
  return tree ? machine_from_nccl(*tree) : machine_from_hwloc(xml);
}

Machine this_machine_by_xml(std::string_view xml) {
  const std::optional<NcclTree> tree = parse_nccl_xml(xml);
  return tree ? with_nccl_places(visible_machine(), *tree) : machine_from_hwloc(xml);
}

bool natural_less(const std::string& left, const std::string& right) {
  return strverscmp(left.c_str(), right.c_str()) < 0;
}

}  // namespace farpoint::topology
