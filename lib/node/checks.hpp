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

Error empty_address();
Error outside_segment(const Import& import, std::uint64_t offset, std::uint64_t length);
Error outside_region(const Region& region, std::uint64_t length);
std::optional<Error> check_block(const Link& link, const RemoteHandle* remote, std::uint64_t offset,
                                 std::uint64_t length, Direction direction);
std::optional<Error> check_atomic(const Link& link, const RemoteHandle* remote,
                                  std::uint64_t offset, std::uint32_t width);
std::optional<Error> check_blocks(const Link& link, const Blocks& blocks, Direction direction);
std::optional<Error> check_notification(std::optional<std::string_view> payload);

}  // namespace farpoint::detail
