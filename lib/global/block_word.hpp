#pragma once

// What a home knows of one block. It lies in the home's segment, so that the members that map the
// heap can write a block that nobody caches without asking.
//
//   bits 0-47   the members that may have it cached
//   bit  48     the home is writing it, or has writes to it waiting
//   bits 49-52  its heat, which rises when it is invalidated before it has been of use
//   bits 53-63  how many threads are writing it through a mapping

#include "global/layout.hpp"
#include "transfer/memory/segment_access.hpp"

namespace farpoint::global::detail {

class BlockWord {
 public:
  BlockWord(std::byte* segment, const Layout& layout, std::uint64_t block)
      : word_(farpoint::detail::word_at<std::uint64_t>(segment + layout.block_word(block))) {}

  /// Calls `write` and returns true, unless the write has to go through the home. A thread that
  /// dies in there leaves the block uncached for ever, which is safe.
  template <class Write>
  bool write_if_uncached(Write write) const {
    const std::uint64_t before = word_.fetch_add(one_writer);
    const bool uncached = (before & (sharers | waiting)) == 0;
    if (uncached) write();
    if (is_hot(before) && (before & heat) != heat) word_.fetch_or(heat);
    word_.fetch_sub(one_writer);
    return uncached;
  }

  // The others are for the home alone.

  /// Returns whether the member may cache the block. Each refusal of a hot block cools it.
  bool add_sharer(Member member) const {
    const std::uint64_t before = change([&](std::uint64_t word) {
      if (is_hot(word)) return word - one_degree;
      return (word & (writers | waiting)) == 0 ? word | member_bit(member) : word;
    });
    return !is_hot(before) && (before & (writers | waiting)) == 0;
  }

  void remove_sharer(Member member) const { word_.fetch_and(~member_bit(member)); }

  /// Returns whether a write by that member, which has dropped its own copy, may take effect now.
  /// Either way, no write passes the home by until `end_waiting`.
  bool admit_write(Member member) const {
    const std::uint64_t before =
        change([&](std::uint64_t word) { return (heated(word) & ~member_bit(member)) | waiting; });
    return (before & ((sharers & ~member_bit(member)) | waiting)) == 0;
  }

  /// Keeps the block out of all caches until `end_waiting`. Returns the sharers that it had.
  std::uint64_t begin_waiting() const {
    return change([](std::uint64_t word) { return (heated(word) & ~sharers) | waiting; }) & sharers;
  }
  void end_waiting() const { word_.fetch_and(~waiting); }

  void note_invalidation(bool was_of_use) const {
    change([&](std::uint64_t word) {
      if (was_of_use) return (word & heat) == 0 ? word : word - one_degree;
      return (word & heat) == heat ? word : heated(word + one_degree);
    });
  }

 private:
  static constexpr std::uint64_t sharers = all_members;
  static constexpr std::uint64_t waiting = std::uint64_t{1} << 48U;
  static constexpr std::uint64_t one_degree = std::uint64_t{1} << 49U;
  static constexpr std::uint64_t heat = 15 * one_degree;
  static constexpr std::uint64_t one_writer = std::uint64_t{1} << 53U;
  static constexpr std::uint64_t writers = ~(one_writer - 1);

  static bool is_hot(std::uint64_t word) { return (word & heat) >= 3 * one_degree; }
  /// After a write, a hot block is cached again only once it has been read 13 times in a row.
  static std::uint64_t heated(std::uint64_t word) { return is_hot(word) ? word | heat : word; }

  /// Returns the word as it was.
  template <class Change>
  std::uint64_t change(Change changed) const {
    std::uint64_t before = word_.load();
    while (changed(before) != before && !word_.compare_exchange_weak(before, changed(before))) {
    }
    return before;
  }

  std::atomic_ref<std::uint64_t> word_;
};

}  // namespace farpoint::global::detail
