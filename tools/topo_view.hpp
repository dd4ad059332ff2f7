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
  /// Each NIC's detail is the reason.
  std::vector<TopoItem> left_out{};
};

TopoView view_of(const topology::Machine& machine, const std::vector<std::string>& devices);
/// For a matrix, which comes without a machine.
TopoView view_of(const Topology& topology);

std::string to_text(const TopoView& view);
std::string to_svg(const TopoView& view);

/// `text` with control characters and broken UTF-8 escaped. Names come from files.
std::string printable(const std::string& text);

}  // namespace farpoint::tools
