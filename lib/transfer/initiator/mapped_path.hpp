#pragma once

// The mapped path. It takes no lock, makes no system call and allocates nothing.

#include "transfer/initiator/import.hpp"

namespace farpoint::detail {

/// A put or get copies at most this much in the call. A longer one is copied in slices of this
/// size, by a thread that waits or by the service thread.
inline constexpr std::uint64_t mapped_slice = std::uint64_t{1} << 20U;

/// This and the two below return false, and do nothing, once the segment is withdrawn, the link has
/// failed or the owner is dead. `operations` is what the Gate adds to its count of them.
inline bool copy_mapped(Import& import, Direction direction, const Block& block) {
  Gate::Pass pass(import.gate, direction, 1);
  if (!pass || !import.arena->owner_lives()) return false;
  pass.bytes = block.length;
  if (direction == Direction::put) {
    write_segment(import.mapped + block.offset, block.local, block.length);
  } else {
    read_segment(block.local, import.mapped + block.offset, block.length);
  }
  return true;
}

inline bool atomic_mapped(Import& import, std::uint64_t offset, const Operands& operands,
                          std::uint64_t& previous, unsigned operations) {
  const Gate::Pass pass(import.gate, Direction::put, operations);
  if (!pass || !import.arena->owner_lives()) return false;
  previous = apply_atomic(import.mapped + offset, operands);
  return true;
}

/// Copies up to a slice of the cursor's run.
inline bool copy_mapped(Cursor& cursor, Direction direction, unsigned operations) {
  Import& import = *cursor.run().import;
  Gate::Pass pass(import.gate, direction, operations);
  if (!pass || !import.arena->owner_lives()) return false;
  for (;;) {
    const Block rest = cursor.rest();
    const std::uint64_t size = piece_size(rest.offset, rest.length, mapped_slice - pass.bytes);
    if (size == 0) return true;
    if (direction == Direction::put) {
      write_segment(import.mapped + rest.offset, rest.local, size);
    } else {
      read_segment(rest.local, import.mapped + rest.offset, size);
    }
    pass.bytes += size;
    if (!cursor.advance(size)) return true;
  }
}

}  // namespace farpoint::detail
