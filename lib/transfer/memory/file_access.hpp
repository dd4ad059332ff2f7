#pragma once

#include <csignal>
#include <optional>

#include "base/system.hpp"

namespace farpoint::detail {

/// Lets the calling thread access mapped files, whose pages raise SIGBUS when they lie past the end
/// of the file or cannot be read or given disk space. A handler of Farpoint's stands in front of
/// the program's only while one of these is in use.
class FileAccess {
 public:
  FileAccess() = default;
  FileAccess(const FileAccess&) = delete;
  FileAccess& operator=(const FileAccess&) = delete;
  ~FileAccess() {
    if (was_blocked_) end();
  }

  /// Calls `touch`, which accesses the mapping of `file` up to the offset `end`, and may be left at
  /// any point. Returns `errc{}`, or `out_of_bounds` if the file is now shorter, or else
  /// `resource_limit` or `io_error` if a page has failed.
  template <class Touch>
  errc attempt(const Fd& file, std::uint64_t end, Touch touch) {
    return attempt(
        file, end, [](void* argument) { (*static_cast<Touch*>(argument))(); }, &touch);
  }

 private:
  errc attempt(const Fd& file, std::uint64_t end, void (*touch)(void*), void* argument);
  void begin();
  void end() const;

  std::optional<bool> was_blocked_;  // Whether the thread had blocked SIGBUS; set by `begin`.
};

}  // namespace farpoint::detail
