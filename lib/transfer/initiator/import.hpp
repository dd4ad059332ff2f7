#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "transfer/initiator/gate.hpp"
#include "transfer/memory/region.hpp"
#include "transfer/memory/segment_access.hpp"
#include "transfer/shm/arena.hpp"
#include "transfer/wire/descriptors.hpp"
#include "ucp/blocks.hpp"

namespace farpoint::detail {

/// A peer's segment, as one link has opened it.
struct Import {
  // These are fixed once it is open, and are read without the lock.
  std::uint64_t epoch = 0;
  std::uint32_t handle = 0;
  Path path = Path::carried;
  std::string peer;
  SegmentInfo segment;  // Its remote keys can change, so they are in `keys` instead.
  std::byte* mapped = nullptr;
  std::shared_ptr<const PeerArena> arena;
  Gate gate;

  // These are guarded by the node's lock.
  std::string reason;
  std::vector<RailKey> keys;
  Mapping mapping;
  bool withdrawn = false;
};

/// All atomics on a segment are done by a CPU, or all by one NIC, whatever path its data takes.
inline Path atomic_path(const Import& import) {
  if (import.segment.atomics == AtomicAgent::nic) return Path::direct;
  return import.path == Path::mapped ? Path::mapped : Path::carried;
}

Error withdrawn_error(const Import& import);

using ucp::detail::Block;

/// Consecutive blocks that share a segment and a local region, and so a route.
struct Run {
  std::shared_ptr<Import> import;
  std::shared_ptr<Region> region;  // Null for host memory that is not registered.
  std::size_t end = 0;             // One past its last block.

  Path path() const { return region && region->on_device() ? Path::direct : import->path; }
};

/// An atomic flag. A copy of it starts unset.
class Flag {
 public:
  Flag() = default;
  Flag(const Flag& /*other*/) {}
  Flag& operator=(const Flag&) = delete;

  void set() { set_.store(true, std::memory_order_relaxed); }
  bool is_set() const { return set_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> set_ = false;
};

/// A Batch's contents. Operations share them, so a Batch copies them before changing them.
struct Blocks {
  std::vector<Block> blocks;
  std::vector<Run> runs;
  std::uint64_t bytes = 0;
  Access local_access = Access::read_write;
  std::optional<Error> error;  // Why the first bad block was refused.
  Flag posted;
};

/// A position in a list of blocks.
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
  /// The remaining blocks of the run, or none if the cursor is in the middle of a block.
  std::span<const Block> whole_blocks() const {
    return blocks_.subspan(block_, done_ == 0 ? runs_[run_].end - block_ : 0);
  }
  /// Moves past `count` whole blocks. Returns false if that ends the run.
  bool skip(std::size_t count) {
    block_ += count;
    if (block_ < runs_[run_].end) return true;
    ++run_;
    return false;
  }
  /// Moves past `length` bytes of the current block. Returns false if that ends the run.
  bool advance(std::uint64_t length) {
    done_ += length;
    if (done_ < blocks_[block_].length) return true;
    done_ = 0;
    return skip(1);
  }

 private:
  std::span<const Block> blocks_;
  std::span<const Run> runs_;
  std::size_t block_ = 0;
  std::size_t run_ = 0;
  std::uint64_t done_ = 0;
};

}  // namespace farpoint::detail
