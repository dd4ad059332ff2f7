#include "topo_view.hpp"

#include <algorithm>
#include <cmath>

#include "command.hpp"

namespace farpoint::tools {
namespace {

using Kind = TopoItem::Kind;

std::string count_of(std::size_t count, std::string_view thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string details(std::vector<std::string> parts) {
  std::erase(parts, "");
  return join(parts);
}

std::string describe(const topology::Device& device) {
  const bool rdma = device.nic.kind == NicKind::rdma;
  const char* const over_infiniband = rdma ? "InfiniBand" : "IP over InfiniBand";
  const char* const over_ethernet = rdma ? "RDMA over Ethernet" : "Ethernet";
  std::string speed;
  if (const double gbps = topology::speed_of(device); gbps > 0) {
    speed = fmt::format("{}{:.4g} Gb/s", gbps == device.gbps ? "" : "PCIe ",
                        std::round(gbps * 10) / 10);
  }
  return details({device.infiniband ? over_infiniband : over_ethernet,
                  device.nic.port > 1 ? fmt::format("port {}", device.nic.port) : "", speed,
                  rdma ? device.nic.interface : "", device.place.pci_address,
                  device.nic.up ? "" : "down"});
}

TopoItem& child(TopoItem& parent, Kind kind, const std::string& name) {
  const auto found = std::ranges::find(parent.children, name, &TopoItem::name);
  return found != parent.children.end() ? *found
                                        : parent.children.emplace_back(TopoItem{kind, name});
}

void attach(TopoItem& root, const topology::Place& place, TopoItem leaf) {
  TopoItem* parent = &root;
  if (place.nodes.size() == 1) {
    parent = &child(root, Kind::cpu, fmt::format("cpu:{}", place.nodes[0]));
  } else {
    std::vector<std::string> near;
    for (const unsigned node : place.nodes) near.push_back(fmt::format("cpu:{}", node));
    parent = &child(root, Kind::bridge, "near " + join(near));
  }
  for (const std::string& bridge : place.bridges) {
    const bool host = &bridge == place.bridges.data();
    parent = &child(*parent, Kind::bridge, (host ? "host bridge " : "switch ") + bridge);
  }
  parent->children.push_back(std::move(leaf));
}

/// Removes the bridges that have one child, since they say nothing about distances.
void drop_lone_bridges(TopoItem& item) {
  for (TopoItem& each : item.children) {
    drop_lone_bridges(each);
    if (each.kind == Kind::bridge && each.children.size() == 1 && !each.name.starts_with("near")) {
      TopoItem only = std::move(each.children[0]);
      each = std::move(only);
    }
  }
}

std::vector<std::string> locations_of(const Topology& topology) {
  std::vector<std::string> locations;
  for (const auto& [location, choice] : topology.matrix()) locations.push_back(location);
  std::ranges::sort(locations, topology::natural_less);
  return locations;
}

void append_tree(std::string& text, const TopoItem& item, const std::string& indent) {
  text += escape(item.name + (item.detail.empty() ? "" : "  " + item.detail)) + "\n";
  for (const TopoItem& each : item.children) {
    const bool last = &each == &item.children.back();
    text += indent + (last ? "└─ " : "├─ ");
    append_tree(text, each, indent + (last ? "   " : "│  "));
  }
}

void append_table(std::string& text, const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], escape(row[i]).size() + 3);
    }
  }
  text += "\n";
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += fmt::format("{:{}}", escape(row[i]), widths[i]);
    }
    text += "\n";
  }
}

}  // namespace

TopoView view_of(const topology::Machine& machine, const std::vector<std::string>& devices) {
  const topology::Selection selection = topology::select_devices(machine, devices);
  TopoView view{TopologyBuilder::from(machine, devices)};
  view.root = {Kind::machine, "machine",
               details({count_of(machine.nodes.size(), "NUMA node"),
                        machine.gpus.empty() ? "" : count_of(machine.gpus.size(), "GPU"),
                        count_of(selection.used.size(), "NIC") + " in use"})};
  for (const topology::NumaNode& node : machine.nodes) {
    child(view.root, Kind::cpu, fmt::format("cpu:{}", node.index)).detail =
        node.bytes == 0 ? "" : format_size(node.bytes);
  }
  for (const topology::Gpu& gpu : machine.gpus) {
    attach(view.root, gpu.place,
           {Kind::gpu, gpu.location, details({gpu.model, gpu.place.pci_address})});
  }
  for (const topology::Device& device : selection.used) {
    attach(view.root, device.place, {Kind::nic, device.nic.name, describe(device)});
  }
  drop_lone_bridges(view.root);
  for (const auto& [device, reason] : selection.left_out) {
    const std::string port = device.nic.port > 1 ? fmt::format(":{}", device.nic.port) : "";
    view.left_out.push_back({Kind::nic, device.nic.name + port, reason});
  }
  return view;
}

TopoView view_of(const Topology& topology) {
  TopoView view{topology};
  view.root = {Kind::machine, "matrix",
               details({count_of(topology.matrix().size(), "location"),
                        count_of(topology.nics().size(), "NIC")})};
  for (const std::string& location : locations_of(topology)) {
    const bool host = location == "*" || location.starts_with("cpu");
    view.root.children.push_back({host ? Kind::cpu : Kind::gpu, location});
  }
  for (const Nic& nic : topology.nics()) {
    view.root.children.push_back({Kind::nic, nic.name, nic.up ? "" : "down"});
  }
  return view;
}

std::string to_text(const TopoView& view) {
  std::string text;
  append_tree(text, view.root, "");

  const auto list = [](const auto& names) { return names.empty() ? "-" : join(names); };
  std::vector<std::vector<std::string>> rows{{"LOCATION", "PREFERRED", "OTHERS"}};
  for (const std::string& location : locations_of(view.topology)) {
    const NicChoice choice = view.topology.choice(location);
    rows.push_back({location, list(choice.preferred), list(choice.others)});
  }
  append_table(text, rows);

  if (view.left_out.empty()) return text;
  rows = {{"LEFT OUT", "WHY"}};
  for (const TopoItem& nic : view.left_out) rows.push_back({nic.name, nic.detail});
  append_table(text, rows);
  return text;
}

}  // namespace farpoint::tools
