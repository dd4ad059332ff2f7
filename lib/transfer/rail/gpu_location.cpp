#include "transfer/rail/gpu_location.hpp"

#include "base/format.hpp"
#include "device/driver.hpp"
#include "topology/machine.hpp"

namespace farpoint::detail {

std::map<std::string, NicChoice> published_matrix(const Topology& topology,
                                                  const std::vector<std::string>& bus_ids) {
  std::map<std::string, NicChoice> matrix;
  for (const auto& [location, choice] : topology.matrix())
    matrix[location] = {choice.preferred, choice.others};
  for (const auto& [by_address, by_number] : topology.gpus()) {
    matrix[by_address] = matrix.at(by_number);
    if (!bus_ids.empty() && by_number.starts_with("cuda:")) matrix.erase(by_number);
  }
  for (std::size_t ordinal = 0; ordinal < bus_ids.size(); ++ordinal) {
    if (const auto row = matrix.find("pci:" + bus_ids[ordinal]); row != matrix.end())
      matrix[fmt::format("cuda:{}", ordinal)] = row->second;
  }
  return matrix;
}

std::string bus_id_at(std::string_view location) {
  const std::optional<unsigned> ordinal = topology::location_index(location, "cuda");
  if (!ordinal) return {};
  const std::vector<std::string> ids = device::bus_ids();
  return *ordinal < ids.size() ? ids[*ordinal] : "";
}

std::string ranked_location(const NodeInfo& node, const std::string& location,
                            const std::string& bus_id) {
  return node.matrix.contains("pci:" + bus_id) ? "pci:" + bus_id : location;
}

}  // namespace farpoint::detail
