#pragma once

// What `farpoint topo` shows, before it becomes text or a picture.

#include <string>
#include <vector>

#include "topology/ranking.hpp"

namespace farpoint::tools {

struct TopoItem {
  enum class Kind { machine, cpu, bridge, gpu, nic };

  Kind kind = Kind::machine;
  std::string name{};
  std::string detail{};
  std::vector<TopoItem> children{};
};

struct TopoView {
  Topology topology;
  /// Its leaves are the locations and the NICs in use.
  TopoItem root{};
  /// The NICs that are not used. Each item's `detail` gives the reason.
  std::vector<TopoItem> left_out{};
};

TopoView view_of(const topology::Machine& machine, const std::vector<std::string>& devices);
/// Makes the view of a NIC matrix, which has no PCI tree.
TopoView view_of(const Topology& topology);

std::string to_text(const TopoView& view);
std::string to_svg(const TopoView& view);

}  // namespace farpoint::tools
