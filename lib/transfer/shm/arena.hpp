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

/// A range that is unmapped at the end.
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

/// Nameless shared memory, which the kernel frees with its last user. It can grow and never shrink.
Fd make_shared_file(const char* name, std::uint64_t size);

/// The one file of shared memory from which a node allocates its segments. Offsets are never used
/// twice, so a stale mapping can never reach a later segment. Thread-safe.
class Arena {
 public:
  struct Allocation {
    std::shared_ptr<void> memory;  // Gives the pages back at its end.
    std::span<std::byte> bytes;
    std::uint64_t offset = 0;
  };

  Arena();

  const Fd& file() const { return file_; }
  Allocation allocate(std::size_t size, std::string_view what);
  /// Peers see the owner alive for as long as this thread is in `body`.
  void live_during(const std::function<void()>& body);

 private:
  Fd file_;
  Mapping liveness_;
  std::mutex mutex_;
  std::uint64_t end_;
};

/// An importer's view of an owner's arena.
class PeerArena {
 public:
  explicit PeerArena(Fd file);

  /// Lets go of the memory. The owner counts as dead from now on.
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
