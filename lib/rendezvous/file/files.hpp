#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/system.hpp"

/// File operations among processes that remove each other's files. Losing such a race is a result;
/// any other failure is thrown.
namespace farpoint::rendezvous::files {

/// Whether a system call returned success. Throws unless it did, or lost a race.
bool won(int result, std::string_view action, const std::string& path);

/// Empty when the file is not there.
Fd open(const std::string& path, int flags);
/// At most `limit` bytes from the start.
std::optional<std::string> read(const std::string& path, std::size_t limit);
/// A new file. False when its directory is not there.
bool write(const std::string& path, std::string_view content);
bool make_directory(const std::string& path);
bool link(const std::string& from, const std::string& to);
bool rename(const std::string& from, const std::string& to);
/// Those in a directory that start with `prefix`.
std::vector<std::string> names(const std::string& directory, std::string_view prefix = {});
/// With all that it holds. What cannot be removed is left for the next sweep.
void remove(const std::string& path) noexcept;

}  // namespace farpoint::rendezvous::files
