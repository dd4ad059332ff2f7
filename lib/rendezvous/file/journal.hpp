#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/system.hpp"

namespace farpoint::rendezvous {

/// Reads which keys have changed under a prefix, from a file in `journals/` to which writers append
/// them. Readers create the file, so a prefix that nobody follows has none.
///
/// Anyone may remove a journal. Its readers notice, and list the records instead.
class Journal {
 public:
  /// Call this after a change, and before waking its waiters.
  static void append(const std::string& root, std::string_view key);
  /// Removes the journals that nobody reads any more.
  static void sweep(const std::string& root);

  Journal(const std::string& root, std::string_view prefix);

  /// Starts at the journal's end. List the records after this, so that no change is missed.
  void open();
  /// It is not if the file cannot be created, and then `read` gives no keys.
  bool is_open() const { return static_cast<bool>(file_); }
  /// Returns the keys since the last call, which may lie outside the prefix. Returns nothing if
  /// some may be missing, and then the journal must be opened again.
  std::optional<std::set<std::string>> read();
  /// Keeps the journal from being swept for the next 5 s.
  void touch() const;

 private:
  std::string path_;
  Fd file_;
  off_t offset_ = 0;
};

}  // namespace farpoint::rendezvous
