#include "topology/ranking.hpp"

#include <algorithm>
#include <limits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "topology/device_list.hpp"

namespace farpoint::topology {
namespace {

/// A smaller rank is better. The members are compared in order.
struct Rank {
  bool without_rdma = false;
  bool management = false;
  std::uint64_t numa_distance = 0;
  std::ptrdiff_t pci_distance = 0;
  double slowness = 0;
  bool ethernet = false;

  auto operator<=>(const Rank&) const = default;
};

std::uint64_t numa_distance(const Machine& machine, const Place& from, const Place& to) {
  std::uint64_t least = std::numeric_limits<std::uint64_t>::max();
  for (const NumaNode& node : machine.nodes) {
    if (std::ranges::count(from.nodes, node.index) == 0) continue;
    for (const unsigned other : to.nodes) least = std::min(least, node.distances.at(other));
  }
  return least;
}

/// Counts the bridges that traffic from `from` climbs before it can turn down towards `to`.
std::ptrdiff_t pci_distance(const Place& from, const Place& to) {
  return from.bridges.end() - std::ranges::mismatch(from.bridges, to.bridges).in1;
}

/// On a machine with InfiniBand, an Ethernet port is taken for a management port unless it is known
/// to be as fast.
bool is_management(const Device& device, const std::vector<Device>& used) {
  return !device.infiniband && std::ranges::any_of(used, [&](const Device& other) {
    const bool as_fast = speed_of(other) > 0 && speed_of(device) >= speed_of(other);
    return other.infiniband && other.nic.up && !as_fast;
  });
}

NicChoice rank_for(const Machine& machine, const Place& memory, const std::vector<Device>& used) {
  std::multimap<Rank, std::string> ranked;
  for (const Device& device : used) {
    if (!device.nic.up) continue;
    ranked.emplace(Rank{.without_rdma = device.nic.kind != NicKind::rdma,
                        .management = is_management(device, used),
                        .numa_distance = numa_distance(machine, memory, device.place),
                        .pci_distance = pci_distance(memory, device.place),
                        .slowness = -speed_of(device),
                        .ethernet = !device.infiniband},
                   device.nic.name);
  }
  NicChoice choice;
  for (const auto& [rank, name] : ranked) {
    (rank == ranked.begin()->first ? choice.preferred : choice.others).push_back(name);
  }
  return choice;
}

bool usable(const Device& device) { return device.nic.up && device.excluded_because.empty(); }

}  // namespace

double speed_of(const Device& device) {
  const auto [low, high] = std::minmax(device.gbps, device.place.gbps);
  return low > 0 ? low : std::max(high, 0.0);
}

const Nic* find_nic(const std::vector<Nic>& ports, std::string_view name) {
  const Nic* found = nullptr;
  for (const Nic& nic : ports) {
    if (nic.kind == NicKind::rdma && name == fmt::format("{}:{}", nic.name, nic.port)) return &nic;
    if (nic.name == name && (found == nullptr || (nic.up && !found->up))) found = &nic;
  }
  return found;
}

std::string names_of(const std::vector<Nic>& ports) {
  std::vector<std::string> names;
  for (const Nic& nic : ports) {
    if (std::ranges::count(names, quote(nic.name)) == 0) names.push_back(quote(nic.name));
  }
  return names.empty() ? "none" : join(names);
}

Selection select_devices(const Machine& machine, const std::vector<std::string>& named) {
  const DeviceList list(named);
  const std::vector<Nic> wanted = list.named_ports(machine.devices);
  const bool has_rdma = std::ranges::any_of(machine.devices, [&](const Device& device) {
    return device.nic.kind == NicKind::rdma && usable(device) && !list.excludes(device.nic);
  });
  std::vector<Device> devices = machine.devices;
  std::ranges::stable_sort(devices, natural_less, [](const Device& each) { return each.nic.name; });

  Selection selection;
  const std::vector<std::string> unavailable = list.unavailable(machine.devices);
  const auto why_unwanted = [&](const Device& device) {
    for (const std::string& name : unavailable) {
      if (find_nic({device.nic}, name) != nullptr)
        return device.nic.up ? no_address_reason : "down";
    }
    return "not named";
  };
  const auto reason_against = [&](const Device& device) -> std::string {
    if (list.names_devices()) {
      if (std::ranges::count(wanted, device.nic) == 0) return why_unwanted(device);
    } else if (list.excludes(device.nic)) {
      return "excluded";
    } else if (!device.nic.up) {
      return "down";
    } else if (!device.excluded_because.empty()) {
      return device.excluded_because;
    } else if (has_rdma && device.nic.kind != NicKind::rdma) {
      return "the machine has RDMA";
    }
    if (!selection.used.empty() && selection.used.back().nic.name == device.nic.name) {
      return fmt::format("port {} is used", selection.used.back().nic.port);
    }
    return {};
  };
  for (const Device& device : devices) {
    if (std::string reason = reason_against(device); reason.empty()) {
      selection.used.push_back(device);
    } else {
      selection.left_out.push_back({device, std::move(reason)});
    }
  }
  return selection;
}

NicMatrix rank_nics(const Machine& machine, const std::vector<Device>& used) {
  NicMatrix matrix;
  for (const NumaNode& node : machine.nodes) {
    matrix[fmt::format("cpu:{}", node.index)] = rank_for(machine, {.nodes = {node.index}}, used);
  }
  for (const Gpu& gpu : machine.gpus) matrix[gpu.location] = rank_for(machine, gpu.place, used);
  return matrix;
}

}  // namespace farpoint::topology

namespace farpoint {

Topology TopologyBuilder::from(const topology::Machine& machine,
                               const std::vector<std::string>& named) {
  using topology::Device;
  const std::vector<Device> used = topology::select_devices(machine, named).used;
  Topology made;
  made.matrix_ = topology::rank_nics(machine, used);
  for (const topology::Gpu& gpu : machine.gpus)
    made.gpus_["pci:" + gpu.place.pci_address] = gpu.location;
  const auto nic_of = [](Device device) {
    device.nic.gbps = topology::speed_of(device);
    return device.nic;
  };
  made.known_.emplace();
  for (const Device& device : machine.devices) made.known_->push_back(nic_of(device));
  for (const Device& device : used) made.nics_.push_back(nic_of(device));

  const auto is_interface = [](const Device& each) { return each.nic.kind == NicKind::ethernet; };
  std::vector<Device> interfaces = used;
  // If none of the named devices is available, no other interface takes their place.
  const topology::DeviceList list(named);
  if (std::ranges::none_of(used, is_interface) && !(list.names_devices() && used.empty())) {
    interfaces = machine.devices;
    std::erase_if(interfaces, [&](const Device& each) {
      return !topology::usable(each) || list.excludes(each.nic);
    });
  }
  std::ranges::stable_sort(interfaces, std::greater{}, topology::speed_of);
  for (const Device& device : interfaces) {
    if (is_interface(device) && device.nic.up) made.interfaces_.push_back(nic_of(device));
  }
  return made;
}

}  // namespace farpoint
