#pragma once

#include "farpoint/global/space.hpp"

namespace farpoint::global::detail {

/// The unit of allocation and of locking.
inline constexpr std::uint64_t line_size = 64;

/// Where things lie in a member's segment. The heap comes first, so a pointer's offset is an offset
/// in the segment, and one bound keeps every pointer away from the tables behind it.
struct Layout {
  /// Members whose layouts or lock words differ must not meet, so this is in the segment's name.
  static constexpr unsigned version = 1;

  /// A multiple of 4 KiB.
  std::uint64_t heap = 0;

  std::uint64_t lines() const { return heap / line_size; }
  /// 64 bits for each line; see lock_word.hpp.
  std::uint64_t lock(std::uint64_t line) const { return heap + 8 * line; }
  /// 32 bits for each line: the number of lines in the block that starts there, or zero.
  std::uint64_t length(std::uint64_t line) const { return lock(lines()) + 4 * line; }
  /// One bit for each line, set while it is in a block.
  std::uint64_t used(std::uint64_t word) const { return length(lines()) + 8 * word; }
  /// A name's digest and then its address, 64 bits each.
  std::uint64_t root(std::uint64_t slot) const { return used(lines() / 64) + 16 * slot; }
  std::uint64_t size() const { return root(limits::roots); }
};

/// FNV-1a, and never zero. Unlike `std::hash` it is the same in every build.
constexpr std::uint64_t digest(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char each : text) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001b3;
  return hash == 0 ? 1 : hash;
}

}  // namespace farpoint::global::detail
