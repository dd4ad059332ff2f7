#pragma once

// What `farpoint info` finds wrong with a machine. A pure function of what was read.

#include <optional>
#include <string>
#include <vector>

#include "farpoint/topology/gid.hpp"
#include "farpoint/ucp/context.hpp"

namespace farpoint::tools {

struct MachineFacts {
  struct Port {
    std::string device;
    int number = 1;
    bool active = true;
    std::vector<Gid> gids{};  // Best first.
  };

  std::string ucx_version;
  bool ucx_has_verbs = true;
  std::vector<ucp::Resource> resources;
  std::vector<Port> ports;
  /// Unset is unlimited.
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
