#pragma once

// The checks of an operation's bounds, alignment and access rights, made before any byte moves.

#include "node/core.hpp"

namespace farpoint::detail {

/// The same test as `check_block` without building an error, for the mapped fast path.
inline bool is_valid_access(const Link& link, const Import& import, std::uint64_t offset,
                            std::uint64_t length, Direction direction) {
  return import.epoch == link.epoch() && within(offset, length, import.segment.length) &&
         (direction == Direction::get || import.segment.access == Access::read_write);
}

/// Grows a vector by at least a factor of two, so that many short calls take linear time.
template <class T>
void reserve_more(std::vector<T>& items, std::size_t more) {
  if (items.size() + more > items.capacity())
    items.reserve(std::max(items.size() + more, 2 * items.capacity()));
}

// These two throw.
void check_region_count(std::size_t count);
std::span<std::byte> only_region(std::span<const std::span<std::byte>> regions, const char* of);

Error empty_address();
Error too_many_blocks();
Error read_only_destination();
Error outside_segment(const Import& import, std::uint64_t offset, std::uint64_t length);
Error outside_region(const Region& region, std::uint64_t length);
std::optional<Error> check_block(const Link& link, const RemoteHandle* remote, std::uint64_t offset,
                                 std::uint64_t length, Direction direction);
std::optional<Error> check_atomic(const Link& link, const RemoteHandle* remote,
                                  std::uint64_t offset, std::uint32_t width);
std::optional<Error> check_blocks(const Link& link, const Blocks& blocks, Direction direction);
/// A grant is for one segment.
std::optional<Error> check_one_segment(const Blocks& blocks);
std::optional<Error> check_same_node(const MemoryHandle& memory, const RemoteHandle& segment);
std::optional<Error> check_notification(std::optional<std::string_view> payload);

}  // namespace farpoint::detail
