#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "transfer/access.hpp"
#include "transfer/arena.hpp"
#include "transfer/descriptors.hpp"
#include "transfer/region.hpp"

namespace farpoint::detail {

/// Counts the threads that are in a mapping, so that it can be closed without a lock on their side.
class Gate {
 public:
  class Pass {
   public:
    explicit Pass(Gate& gate) {
      // The first look keeps late comers from holding up the close.
      if (!gate.open_.load(std::memory_order_relaxed)) return;
      count_ = &gate.stripes_[stripe()].count;
      count_->fetch_add(1);
      admitted_ = gate.open_.load();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (count_ != nullptr) count_->fetch_sub(1);
    }
    explicit operator bool() const { return admitted_; }

   private:
    std::atomic<std::uint32_t>* count_ = nullptr;
    bool admitted_ = false;
  };

  bool is_open() const { return open_.load(std::memory_order_relaxed); }
  void close() { open_ = false; }
  /// After `close`: nobody is inside, and nobody will be.
  bool drained() const {
    for (const Stripe& stripe : stripes_) {
      if (stripe.count.load() != 0) return false;
    }
    return true;
  }

 private:
  // Threads count on cache lines of their own.
  struct alignas(64) Stripe {
    std::atomic<std::uint32_t> count = 0;
  };
  static constexpr unsigned stripe_count = 8;

  static unsigned stripe() {
    static std::atomic<unsigned> next = 0;
    static thread_local const unsigned mine = next++ % stripe_count;
    return mine;
  }

  std::atomic<bool> open_ = true;
  std::array<Stripe, stripe_count> stripes_;
};

/// A peer's segment, as one link has opened it.
struct Import {
  // Fixed once it is open, and read without the lock.
  std::uint64_t epoch = 0;
  std::uint32_t handle = 0;
  Path path = Path::carried;
  std::string peer;
  SegmentInfo segment;  // Without its keys.
  std::byte* mapped = nullptr;
  std::shared_ptr<const PeerArena> arena;
  Gate gate;

  // Under the lock.
  std::string reason;
  std::vector<RailKey> keys;
  Mapping mapping;
  bool withdrawn = false;
};

/// Atomics go to the segment's one agent, whatever path its data takes.
inline Path atomic_path(const Import& import) {
  if (import.segment.atomics == AtomicAgent::nic) return Path::direct;
  return import.path == Path::mapped ? Path::mapped : Path::carried;
}

Error withdrawn_error(const Import& import);

struct Block {
  std::byte* local = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// Consecutive blocks that share a segment and a local region, and so a route.
struct Run {
  std::shared_ptr<Import> import;
  std::shared_ptr<Region> region;  // Null for host memory that is not registered.
  std::size_t end = 0;             // One past its last block.

  Path path() const { return region && region->on_device() ? Path::direct : import->path; }
};

/// Set from any thread. A copy starts unset.
class Mark {
 public:
  Mark() = default;
  Mark(const Mark& /*other*/) {}
  Mark& operator=(const Mark&) = delete;

  void set() { set_.store(true, std::memory_order_relaxed); }
  bool is_set() const { return set_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> set_ = false;
};

/// What a Batch holds. Operations share it, and a Batch copies it before it changes a shared one.
struct Blocks {
  std::vector<Block> blocks;
  std::vector<Run> runs;
  std::uint64_t bytes = 0;
  Access local_access = Access::read_write;
  std::optional<Error> error;  // Of the first bad block.
  Mark posted;
};

/// A place in a list of blocks.
class Cursor {
 public:
  Cursor() = default;
  Cursor(std::span<const Block> blocks, std::span<const Run> runs) : blocks_(blocks), runs_(runs) {}

  bool at_end() const { return block_ == blocks_.size(); }
  const Run& run() const { return runs_[run_]; }
  std::span<const Run> runs() const { return runs_; }
  /// What is left of the current block.
  Block rest() const {
    const Block& block = blocks_[block_];
    return {block.local + done_, block.offset + done_, block.length - done_};
  }
  /// False when that was the end of the run.
  bool advance(std::uint64_t length) {
    done_ += length;
    if (done_ < blocks_[block_].length) return true;
    done_ = 0;
    if (++block_ < runs_[run_].end) return true;
    ++run_;
    return false;
  }

 private:
  std::span<const Block> blocks_;
  std::span<const Run> runs_;
  std::size_t block_ = 0;
  std::size_t run_ = 0;
  std::uint64_t done_ = 0;
};

}  // namespace farpoint::detail
