#pragma once

#include <cstdint>

#include "membership/presence.hpp"

namespace farpoint::detail {

/// Zero when /proc does not tell.
std::uint64_t own_start_time();

/// For a process of this PID namespace. `start_time` tells it from a later one with its pid.
Liveness probe_process(std::int64_t pid, std::uint64_t start_time);

}  // namespace farpoint::detail
