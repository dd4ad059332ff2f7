#pragma once

// The mapped path. It takes no lock, makes no system call and allocates nothing.

#include "transfer/initiator/blocks.hpp"
#include "transfer/memory/streaming_copy.hpp"

namespace farpoint::detail {

/// A put or get copies at most this much in the call. A longer one is copied in slices of this
/// size, by a thread that waits or by the service thread.
inline constexpr std::uint64_t mapped_slice = std::uint64_t{1} << 20U;

/// The source and the target of a transfer this long do not both stay in a cache, so it is
/// streamed.
inline constexpr std::uint64_t shortest_streamed_transfer = std::uint64_t{8} << 20U;

enum class Stores { cached, streamed };

/// Returns false, and does nothing, if the block is short or overlaps its target.
inline bool stream_block(std::byte* to, const std::byte* from, std::size_t length) {
  const auto distance =
      reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  if (length < shortest_streamed_block || distance < length || -distance < length) return false;
  copy_streaming(to, from, length);
  return true;
}

/// This and the two below return false, and do nothing, once the segment is withdrawn, the link has
/// failed or the owner is dead. `operations` is what the Gate adds to its count of them.
[[gnu::always_inline]] inline bool copy_mapped(Import& import, Direction direction,
                                               const Block& block) {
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

[[gnu::always_inline]] inline bool atomic_mapped(Import& import, std::uint64_t offset,
                                                 const Operands& operands, std::uint64_t& previous,
                                                 unsigned operations) {
  const Gate::Pass pass(import.gate, Direction::put, operations);
  if (!pass || !import.arena->owner_lives()) return false;
  previous = apply_atomic(import.mapped + offset, operands);
  return true;
}

/// Copies the page that the cursor is at. The CPU cannot guess where the next one lies, so this
/// fetches the start of a row there for each row that it copies. Fetching more is slower.
inline void copy_page(const Cursor& cursor, std::byte* mapped, Direction direction) {
  const PageTable& table = *cursor.run().table;
  const Block first = cursor.rest();
  const Block next = cursor.next_page();
  for (std::uint64_t i = 0; i < table.rows; ++i) {
    const std::uint64_t here = i * table.local_pitch;
    const std::uint64_t there = i * table.remote_pitch;
    __builtin_prefetch(mapped + next.offset + there);
    if (direction == Direction::put) {
      write_segment(mapped + first.offset + there, first.local + here, first.length);
    } else {
      read_segment(first.local + here, mapped + first.offset + there, first.length);
    }
  }
}

/// Copies up to a slice of the cursor's run.
inline bool copy_mapped(Cursor& cursor, Direction direction, unsigned operations,
                        Stores stores = Stores::cached) {
  Import& import = *cursor.run().import;
  Gate::Pass pass(import.gate, direction, operations);
  if (!pass || !import.arena->owner_lives()) return false;
  for (;;) {
    const Block rest = cursor.rest();
    if (cursor.at_page_of_rows()) {
      const std::uint64_t rows = cursor.run().table->rows;
      if (rows * rest.length <= mapped_slice - pass.bytes) {
        copy_page(cursor, import.mapped, direction);
        pass.bytes += rows * rest.length;
        if (!cursor.skip(rows)) break;
        continue;
      }
    }
    const std::uint64_t size = piece_size(rest.offset, rest.length, mapped_slice - pass.bytes);
    if (size == 0) break;
    std::byte* const there = import.mapped + rest.offset;
    const bool streams = stores == Stores::streamed;
    if (direction == Direction::put) {
      if (!streams || !stream_block(there, rest.local, size))
        write_segment(there, rest.local, size);
    } else if (!streams || !stream_block(rest.local, there, size)) {
      read_segment(rest.local, there, size);
    }
    pass.bytes += size;
    if (!cursor.advance(size)) break;
  }
  if (stores == Stores::streamed) finish_streaming();
  return true;
}

}  // namespace farpoint::detail
