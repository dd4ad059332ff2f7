#pragma once

// NCCL's topology format. A cloud VM hides the real PCI tree, and its image has such a file in its
// place. The file says where each PCI address is, and seldom what the device there is called.

#include "topology/machine.hpp"

namespace farpoint::topology {

/// A `<pci>` element.
struct NcclDevice {
  /// `nodes` is empty if the file does not know the NUMA node.
  Place place{};
  /// The base class and the subclass, such as 0x0207, or 0 if the file gives none.
  unsigned pci_class = 0;
  unsigned vendor = 0;
  /// The ports in its `<net>` elements, which only a file that NCCL has written out has.
  std::vector<Device> ports{};
};

struct NcclTree {
  std::set<unsigned> nodes{};
  /// By PCI address.
  std::map<std::string, NcclDevice> devices{};
};

// These are in nccl_xml.cpp.

/// Returns nothing unless the text is XML whose root element is NCCL's. Throws `invalid_argument`
/// if it is, but is damaged.
std::optional<NcclTree> parse_nccl_xml(std::string_view text);

// These are in nccl_places.cpp.

/// Moves the machine's GPUs and NICs to where the tree has them. The others stay where they are.
Machine with_nccl_places(Machine machine, const NcclTree& tree);
/// Makes a machine from the tree alone. A NIC without a name is called by its PCI address.
Machine machine_from_nccl(const NcclTree& tree);
/// Applies the file that NCCL would read in this process. Since that file is meant for another
/// library, a fault in it gives one warning and leaves the machine as it is.
Machine with_nccl_file(Machine machine);

}  // namespace farpoint::topology
