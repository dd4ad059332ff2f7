#include "machines.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::test {
namespace {

/// NUMA node N has processor N, so one mask serves for both.
std::string sets(unsigned mask) {
  return fmt::format(R"(cpuset="0x{0:08x}" complete_cpuset="0x{0:08x}" nodeset="0x{0:08x}" )"
                     R"(complete_nodeset="0x{0:08x}")",
                     mask);
}

std::string object(const std::string& type, const std::string& attributes,
                   const std::string& inside = "") {
  return fmt::format("<object type=\"{}\" {}>\n{}</object>\n", type, attributes, inside);
}

std::string os_device(const std::string& name, int type, const std::string& inside = "") {
  return object("OSDev", fmt::format(R"(name="{}" osdev_type="{}")", name, type), inside);
}

}  // namespace

std::string MachineXml::device(const std::string& kind, const std::string& vendor, double speed,
                               const std::string& inside) {
  return object("PCIDev",
                fmt::format(R"(pci_busid="0000:{:02x}:00.0" pci_type="{} [{}:0001] [0000:0000] 00")"
                            R"( pci_link_speed="{}")",
                            ++bus_, kind, vendor, speed),
                inside);
}

std::string MachineXml::rdma(const Card& card) {
  std::string ports;
  int port = 0;
  for (const int state : card.states) {
    ports += fmt::format("<info name=\"Port{}State\" value=\"{}\"/>\n", ++port, state);
  }
  return device(card.infiniband ? "0207" : "0200", "15b3", card.speed,
                os_device(card.name, 3, ports));
}

std::string MachineXml::ethernet(const std::string& name) {
  return device("0200", "8086", 1, os_device(name, 2));
}

std::string MachineXml::gpu(const std::string& vendor) {
  return device("0302", vendor, 16,
                os_device(fmt::format("card{}", bus_), 1) +
                    os_device(fmt::format("renderD{}", 128 + bus_), 1));
}

std::string MachineXml::pci_switch(const Strings& children) {
  return object("Bridge",
                fmt::format(R"(bridge_type="1-1" depth="1" bridge_pci="0000:[{0:02x}-{0:02x}]" )"
                            R"(pci_busid="0000:{0:02x}:01.0" )"
                            R"(pci_type="0604 [1000:0001] [0000:0000] 00")",
                            ++bus_),
                join(children, ""));
}

std::string MachineXml::host_bridge(const Strings& children) {
  return object(
      "Bridge",
      fmt::format(R"(bridge_type="0-1" depth="0" bridge_pci="0000:[{0:02x}-{0:02x}]")", ++bus_),
      join(children, ""));
}

void MachineXml::socket(unsigned node, const Strings& host_bridges) {
  nodes_ |= 1U << node;
  const std::string own = fmt::format(R"(os_index="{}" {})", node, sets(1U << node));
  sockets_ += object("Package", own,
                     object("NUMANode", own + R"( local_memory="68719476736")") +
                         object("PU", own) + join(host_bridges, ""));
}

std::string MachineXml::text() const {
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
         "<topology version=\"2.0\">\n" +
         object("Machine", R"(os_index="0" )" + sets(nodes_), sockets_) + "</topology>\n";
}

std::string eight_gpu_machine() {
  MachineXml xml;
  const auto group = [&](unsigned index) {
    return xml.pci_switch({xml.gpu(), xml.gpu(), xml.rdma({fmt::format("mlx5_{}", index)})});
  };
  for (const unsigned node : {0U, 1U}) {
    xml.socket(node, {xml.host_bridge({group(2 * node), group(2 * node + 1)})});
  }
  return xml.text();
}

std::string shown(const Topology& topology, const std::string& location) {
  const NicChoice choice = topology.choice(location);
  return join(choice.preferred, ",") + " | " + join(choice.others, ",");
}

Strings nic_names(const std::vector<Nic>& nics) {
  Strings names;
  for (const Nic& nic : nics) names.push_back(nic.name);
  return names;
}

}  // namespace farpoint::test
