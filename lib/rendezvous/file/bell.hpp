#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/system.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint::rendezvous {

/// Wakes this host's waiters: a mapped file of futexes, picked by a hash of the prefix waited for.
/// Unlike inotify it has no per-user limit, and wakes few besides those concerned.
///
/// Only the kernel touches the mapping, so a file that is cut short or lost raises no SIGBUS.
class Bell {
 public:
  explicit Bell(std::string path);
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell();

  /// False once the path names another file, or none.
  bool current() const;

  /// Wakes the waiters for every prefix of `key`.
  void ring(std::string_view key) const;
  /// To be read before looking at the records, and given to `sleep`.
  std::uint32_t rings(std::string_view prefix) const;
  void sleep(std::string_view prefix, std::uint32_t rings, Duration longest) const;

 private:
  std::string path_;
  Fd file_;
  ino_t inode_ = 0;
  std::uint32_t* words_ = nullptr;
};

}  // namespace farpoint::rendezvous
