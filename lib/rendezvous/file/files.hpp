#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/system.hpp"

namespace farpoint::rendezvous {
using WallClock = std::chrono::system_clock;
}  // namespace farpoint::rendezvous

/// File operations for processes that create and remove each other's files. Losing such a race
/// gives false or an empty result, and any other failure is thrown.
namespace farpoint::rendezvous::files {

/// Returns true if a system call succeeded and false if it lost a race. Otherwise it throws.
bool succeeded(int result, std::string_view action, const std::string& path);

Fd open(const std::string& path, int flags);
/// Reads at most `limit` bytes from the start of the file.
std::optional<std::string> read(const std::string& path, std::size_t limit);
/// Returns when the file or directory was last modified, or nothing if it does not exist.
std::optional<WallClock::time_point> modified(const std::string& path);
/// Creates a file, whole or not at all. Returns false if it exists or its directory does not.
bool write(const std::string& path, std::string_view content);
bool make_directory(const std::string& path);
bool link(const std::string& from, const std::string& to);
bool rename(const std::string& from, const std::string& to);
/// Lists the names in `directory` that start with `prefix`.
std::vector<std::string> names(const std::string& directory, std::string_view prefix = {});
/// Removes a file or a whole directory. What cannot be removed is left for the next sweep.
void remove(const std::string& path) noexcept;

}  // namespace farpoint::rendezvous::files
