#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/system.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint::rendezvous {

/// Wakes the processes of this host that wait for a key prefix. It is a mapped file of futexes,
/// indexed by a hash of the prefix. Unlike inotify, it has no per-user limit.
///
/// Only the kernel accesses the mapping, so truncating the file cannot raise SIGBUS.
class FutexFile {
 public:
  explicit FutexFile(std::string path);
  FutexFile(const FutexFile&) = delete;
  FutexFile& operator=(const FutexFile&) = delete;
  ~FutexFile();

  /// Returns false once the file has been removed or replaced.
  bool current() const;

  /// Wakes the waiters for every prefix of `key`.
  void wake(std::string_view key) const;
  /// Read the counter before the records and pass it to `sleep`, so that no wake-up is lost.
  std::uint32_t counter(std::string_view prefix) const;
  void sleep(std::string_view prefix, std::uint32_t counter, Duration longest) const;

 private:
  std::string path_;
  Fd file_;
  ino_t inode_ = 0;
  std::uint32_t* words_ = nullptr;
};

}  // namespace farpoint::rendezvous
