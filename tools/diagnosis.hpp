#pragma once

// Finds the problems that `farpoint info` reports, as a pure function of facts about the machine.

#include <optional>
#include <string>
#include <vector>

#include "farpoint/topology/gid.hpp"
#include "farpoint/ucp/context.hpp"

namespace farpoint::tools {

struct MachineFacts {
  struct NicPort {
    std::string device;
    int number = 1;
    bool active = true;
    std::vector<Gid> gids{};  // Best first.
  };

  std::string ucx_version;
  bool ucx_has_verbs = true;
  std::vector<ucp::Resource> resources;
  std::vector<NicPort> ports;
  /// The names in UCX_NET_DEVICES that a node would pass over.
  std::vector<std::string> unavailable_devices;
  /// An empty limit means unlimited.
  std::optional<std::uint64_t> locked_memory;
  std::optional<std::uint64_t> open_files;
  std::uint64_t mappings = 0;
  std::uint64_t free_shm = 0;
};

struct Problem {
  std::string what;
  std::string cure;
};

std::vector<Problem> diagnose(const MachineFacts& facts);

}  // namespace farpoint::tools
