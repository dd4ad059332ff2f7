#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "base/system.hpp"

namespace farpoint::detail {

/// A shared mapping of a file, which the destructor unmaps.
class Mapping {
 public:
  Mapping() = default;
  /// Throws `system_error(what)`. An empty range maps nothing.
  Mapping(const Fd& file, std::uint64_t offset, std::size_t size, int protection,
          std::string_view what);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

/// Makes a memfd that can grow but never shrink. The kernel frees it when its last user is gone.
Fd make_shared_file(const char* name, std::uint64_t size);

/// The memfd from which a node allocates all its segments. Offsets are never reused, so a peer's
/// stale mapping can never reach a later segment. Thread-safe.
class Arena {
 public:
  struct Allocation {
    std::shared_ptr<void> memory;  // Frees the pages when it is destroyed.
    std::span<std::byte> bytes;
    std::uint64_t offset = 0;
  };

  Arena();

  const Fd& file() const { return file_; }
  Allocation allocate(std::size_t size, std::string_view what);
  /// Runs `body` while holding the robust mutex that `PeerArena::owner_lives` reads.
  void live_during(const std::function<void()>& body);

 private:
  Fd file_;
  Mapping liveness_;
  std::mutex mutex_;
  std::uint64_t end_;
};

/// Another node's Arena, from which this node maps segments.
class PeerArena {
 public:
  explicit PeerArena(Fd file);

  /// Releases the owner's file. `owner_lives` returns false from then on.
  void detach();
  Mapping map(std::uint64_t offset, std::size_t size, int protection) const;
  /// The owner's service thread holds a robust mutex, whose first word is the holder's thread id.
  /// The kernel clears it when that thread dies, so this costs one load.
  bool owner_lives() const {
    return (liveness_word_->load(std::memory_order_acquire) & thread_id_mask) != 0;
  }

 private:
  static constexpr std::uint32_t thread_id_mask = 0x3fffffff;

  Fd file_;
  Mapping liveness_;
  const std::atomic<std::uint32_t>* liveness_word_;
};

}  // namespace farpoint::detail
