#pragma once

// Finds a GPU's row in a node's NIC matrix. `cuda:N` is CUDA's device N in one process, so only
// that process can tell which GPU it is, and only once it has loaded the driver. The rows that go
// by PCI address hold in every process and at every time.

#include "farpoint/topology/topology.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// Returns the matrix that a node publishes: the topology's, and a `pci:` row for each GPU.
/// `bus_ids` are those of CUDA's devices, and renumber the `cuda:N` rows unless there are none.
std::map<std::string, NicChoice> published_matrix(const Topology& topology,
                                                  const std::vector<std::string>& bus_ids);

/// Returns the PCI address of this process's `cuda:N`, or nothing if the driver does not tell it.
std::string bus_id_at(std::string_view location);

/// Returns the location by which `node` ranks its NICs for memory at `location` and `bus_id`.
std::string ranked_location(const NodeInfo& node, const std::string& location,
                            const std::string& bus_id);

}  // namespace farpoint::detail
