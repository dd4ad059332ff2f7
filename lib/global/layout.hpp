#pragma once

#include "farpoint/global/space.hpp"

namespace farpoint::global::detail {

/// The unit of allocation and of locking.
inline constexpr std::uint64_t line_size = 64;
/// The unit of caching.
inline constexpr std::uint64_t block_size = 512;

/// A set of members is a word with a bit for each.
constexpr std::uint64_t member_bit(Member member) { return std::uint64_t{1} << (member - 1); }
inline constexpr std::uint64_t all_members = (std::uint64_t{1} << 48U) - 1;
static_assert(limits::members <= 48);

template <class Visit>
void for_each_member(std::uint64_t members, Visit visit) {
  for (; members != 0; members &= members - 1)
    visit(static_cast<Member>(std::countr_zero(members)) + 1);
}

/// The offsets of the parts of a member's segment. The heap comes first, so a pointer's offset is
/// also its offset in the segment, and one bounds check protects the tables after the heap.
struct Layout {
  /// This is part of the segment's name, so members with different layouts never meet.
  static constexpr unsigned version = 2;
  /// In the state word: some member reaches the heap without a mapping, and so may cache it.
  static constexpr std::uint64_t has_far_members = std::uint64_t{1} << 63U;

  /// The size of the heap, a multiple of 4 KiB.
  std::uint64_t heap = 0;

  std::uint64_t lines() const { return heap / line_size; }
  /// Each line has a 64-bit lock; see lock_word.hpp.
  std::uint64_t lock(std::uint64_t line) const { return heap + 8 * line; }
  /// Each line has a 32-bit count of the lines in the block that starts there, or zero.
  std::uint64_t length(std::uint64_t line) const { return lock(lines()) + 4 * line; }
  /// The allocator's bitmap has one bit for each line.
  std::uint64_t used(std::uint64_t word) const { return length(lines()) + 8 * word; }
  /// A named root is the 64-bit hash of its name, followed by its address.
  std::uint64_t root(std::uint64_t slot) const { return used(lines() / 64) + 16 * slot; }
  /// Each block has a word; see block_word.hpp.
  std::uint64_t block_word(std::uint64_t block) const { return root(limits::roots) + 8 * block; }
  /// The set of the members that have been expelled, and `has_far_members`. It is read at each
  /// write through a mapping, so it has a line of its own.
  std::uint64_t state() const { return block_word(heap / block_size) + line_size; }
  std::uint64_t size() const { return state() + line_size; }
};

/// FNV-1a, but never zero. Unlike `std::hash`, it is the same in every build.
constexpr std::uint64_t name_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char each : text) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001b3;
  return hash == 0 ? 1 : hash;
}

}  // namespace farpoint::global::detail
