#include "base/cgroup.hpp"

#include <algorithm>
#include <fstream>

#include "base/text.hpp"

namespace farpoint {
namespace {

namespace fs = std::filesystem;

/// Returns the folders of this process's group and of its ancestors, whose limits apply to it too.
/// A container often has only its own group, mounted at the top, so some of them may not exist.
std::vector<fs::path> groups_of(std::string_view controller, const fs::path& root) {
  std::vector<fs::path> groups;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // A line is ID:CONTROLLERS:PATH, and version 2 lists no controllers.
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    if (!fields[1].empty() && std::ranges::count(split(fields[1], ','), controller) == 0) continue;
    fs::path folder = root / "sys/fs/cgroup" / (fields[1].empty() ? "" : controller);
    groups.push_back(folder);
    const fs::path own = line.substr(fields[0].size() + fields[1].size() + 2);
    for (const fs::path& part : own.relative_path()) groups.push_back(folder /= part);
  }
  return groups;
}

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  for (const fs::path& group : groups_of("cpu", root)) {
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) least = std::min(least.value_or(quota / period), quota / period);
  }
  return least;
}

std::optional<std::uint64_t> exhausted_task_limit(const fs::path& root) {
  for (const fs::path& group : groups_of("pids", root)) {
    std::uint64_t most = 0;
    std::uint64_t current = 0;
    if (std::ifstream(group / "pids.max") >> most &&
        std::ifstream(group / "pids.current") >> current && current >= most)
      return most;
  }
  return std::nullopt;
}

}  // namespace farpoint
