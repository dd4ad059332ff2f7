#pragma once

// The limits that a container puts on this process, under version 1 or 2 of control groups.

#include <cstdint>
#include <filesystem>
#include <optional>

namespace farpoint {

/// Returns how many CPUs' worth of time this process's group may use, or nothing if it has no
/// quota. `root` is the folder that holds /proc and /sys.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// Returns `pids.max` if this process's group may start no more threads.
std::optional<std::uint64_t> exhausted_task_limit(const std::filesystem::path& root = "/");

}  // namespace farpoint
