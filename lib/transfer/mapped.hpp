#pragma once

// The mapped path. It takes no lock, makes no system call and allocates nothing.

#include "transfer/import.hpp"

namespace farpoint::detail {

enum class Direction { put, get };

/// A call copies no more than this; the rest is left to a waiter or the service thread.
inline constexpr std::uint64_t mapped_slice = std::uint64_t{1} << 20U;

/// Each of these gives false, having done nothing, once the segment is withdrawn, the link has
/// failed or the owner is dead.
inline bool copy_mapped(Import& import, Direction direction, const Block& block) {
  const Gate::Pass pass(import.gate);
  if (!pass || !import.arena->owner_lives()) return false;
  if (direction == Direction::put) {
    write_segment(import.mapped + block.offset, block.local, block.length);
  } else {
    read_segment(block.local, import.mapped + block.offset, block.length);
  }
  return true;
}

inline bool atomic_mapped(Import& import, std::uint64_t offset, const Operands& operands,
                          std::uint64_t& previous) {
  const Gate::Pass pass(import.gate);
  if (!pass || !import.arena->owner_lives()) return false;
  previous = apply_atomic(import.mapped + offset, operands);
  return true;
}

/// Copies up to a slice of the cursor's run.
inline bool copy_mapped(Cursor& cursor, Direction direction) {
  Import& import = *cursor.run().import;
  const Gate::Pass pass(import.gate);
  if (!pass || !import.arena->owner_lives()) return false;
  for (std::uint64_t room = mapped_slice;;) {
    const Block rest = cursor.rest();
    const std::uint64_t size = piece_size(rest.offset, rest.length, room);
    if (size == 0) return true;
    if (direction == Direction::put) {
      write_segment(import.mapped + rest.offset, rest.local, size);
    } else {
      read_segment(rest.local, import.mapped + rest.offset, size);
    }
    room -= size;
    if (!cursor.advance(size)) return true;
  }
}

}  // namespace farpoint::detail
