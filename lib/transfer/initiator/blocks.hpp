#pragma once

// The blocks of a transfer, and a cursor that walks them.

#include "transfer/initiator/import.hpp"
#include "ucp/blocks.hpp"

namespace farpoint::detail {

using ucp::detail::Block;

/// What one call of `Batch::add_pages` moves in each of its regions. Every row is a block.
struct PageTable {
  /// Where the first row of a page is in the two regions, and how long its rows are.
  struct Page {
    std::uint64_t local;
    std::uint64_t remote;
    std::uint64_t length;
  };

  std::vector<Page> pages;
  std::uint64_t rows = 1;
  std::uint64_t local_pitch = 0;
  std::uint64_t remote_pitch = 0;
};

/// Consecutive blocks that share a remote and a local region, and so a route.
struct Run {
  std::shared_ptr<Import> import;
  std::shared_ptr<Region> region;  // Null for host memory that is not registered.
  std::size_t end = 0;             // One past the last listed block of this run or an earlier one.
  std::shared_ptr<const PageTable> table{};  // If it is set, it has the run's blocks.

  /// Whether it takes the DevicePath. If not, it takes `path()`.
  bool needs_driver() const {
    const bool local_gpu = region && region->gpu() >= 0;
    if (local_gpu) return !import->by_nic() || !region->nics_reach_gpu();
    return import->gpu >= 0 && !(region && region->on_device());
  }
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
  std::size_t size() const { return blocks.size() + rows; }

  std::vector<Block> blocks;  // Those that are listed one by one.
  std::vector<Run> runs;
  std::uint64_t rows = 0;         // The blocks of the runs that have a PageTable.
  std::size_t table_entries = 0;  // The pages and runs that describe those.
  std::uint64_t bytes = 0;
  Access local_access = Access::read_write;
  std::optional<Error> error;  // Why the first bad block was refused.
  Flag posted;
};

/// A position in the blocks of some runs.
class Cursor {
 public:
  Cursor() = default;
  Cursor(std::span<const Block> blocks, std::span<const Run> runs) : blocks_(blocks), runs_(runs) {
    if (!runs.empty()) table_ = runs.front().table.get();
    // An empty transfer has a run, which names its segment.
    if (blocks.empty() && table_ == nullptr) run_ = runs.size();
  }

  bool at_end() const { return run_ == runs_.size(); }
  const Run& run() const { return runs_[run_]; }
  std::span<const Run> runs() const { return runs_; }

  /// Replaces the listed blocks by more of them, before any has been passed.
  void lengthen(std::span<const Block> blocks) { blocks_ = blocks; }

  /// What is left of the current block.
  Block rest() const {
    const Block block = table_ == nullptr ? blocks_[block_] : row(page_, row_);
    return {block.local + done_, block.offset + done_, block.length - done_};
  }

  /// The next blocks of the run, up to `most`, or none if the cursor is in the middle of a block.
  /// They are valid until the next call.
  std::span<const Block> whole_blocks(std::size_t most) {
    if (done_ != 0) return {};
    if (table_ != nullptr) return expand(most);
    return blocks_.subspan(block_, std::min(most, runs_[run_].end - block_));
  }

  /// Whether it is at the start of a page of several rows.
  bool at_page_of_rows() const {
    return table_ != nullptr && table_->rows > 1 && row_ == 0 && done_ == 0;
  }
  /// The first row of the run's next page, or of this one if it is the last.
  Block next_page() const { return row(std::min(page_ + 1, table_->pages.size() - 1), 0); }

  /// Moves past `count` whole blocks. Returns false if that ends the run.
  bool skip(std::size_t count) {
    if (table_ == nullptr) {
      block_ += count;
      if (block_ < runs_[run_].end) return true;
    } else {
      for (row_ += count; row_ >= table_->rows; row_ -= table_->rows) ++page_;
      if (page_ < table_->pages.size()) return true;
      page_ = 0;
    }
    ++run_;
    table_ = at_end() ? nullptr : run().table.get();
    return false;
  }

  /// Moves past `length` bytes of the current block. Returns false if that ends the run.
  bool advance(std::uint64_t length) {
    done_ += length;
    if (done_ < (table_ == nullptr ? blocks_[block_].length : table_->pages[page_].length))
      return true;
    done_ = 0;
    return skip(1);
  }

 private:
  Block row(std::size_t page, std::uint64_t index) const {
    const PageTable::Page& first = table_->pages[page];
    return {run().region->bytes().data() + first.local + index * table_->local_pitch,
            first.remote + index * table_->remote_pitch, first.length};
  }

  std::span<const Block> expand(std::size_t most) {
    most = std::min<std::uint64_t>(most, (table_->pages.size() - page_) * table_->rows - row_);
    if (expanded_.size() < most) expanded_.resize(most);
    const std::uint64_t local_pitch = table_->local_pitch;
    const std::uint64_t remote_pitch = table_->remote_pitch;
    std::uint64_t first_row = row_;
    for (std::size_t page = page_, count = 0; count < most; ++page, first_row = 0) {
      const Block first = row(page, first_row);
      const std::size_t rows = std::min<std::uint64_t>(most - count, table_->rows - first_row);
      for (std::size_t i = 0; i < rows; ++i) {
        expanded_[count++] = {first.local + i * local_pitch, first.offset + i * remote_pitch,
                              first.length};
      }
    }
    return std::span(expanded_).first(most);
  }

  std::span<const Block> blocks_;
  std::span<const Run> runs_;
  std::size_t block_ = 0;
  std::size_t run_ = 0;
  std::uint64_t done_ = 0;
  const PageTable* table_ = nullptr;  // That of the current run.
  std::size_t page_ = 0;
  std::uint64_t row_ = 0;
  std::vector<Block> expanded_;
};

}  // namespace farpoint::detail
