#pragma once

// The lock of one line. It names its holders, so that a dead one can be told from a slow one.
//
//   bits 0-47   the members that hold it shared
//   bits 48-55  the member that holds it exclusively, or zero
//   bits 56-63  marks: bit N says that somebody of seniority N waits
//
// A caller gives way to marks above its own seniority, which grows as it waits, so nobody starves.
// Marks are hints that waiters renew at each look. Clearing one is always safe, and the mark of a
// dead waiter is outgrown.

#include "farpoint/global/space.hpp"

namespace farpoint::global::detail::lock_word {

static_assert(limits::members <= 48);
inline constexpr std::uint64_t readers = (std::uint64_t{1} << 48U) - 1;
inline constexpr std::uint64_t writers = std::uint64_t{0xff} << 48U;
inline constexpr std::uint64_t marks = std::uint64_t{0xff} << 56U;

/// Also the member's bit in a set of members.
constexpr std::uint64_t reader(Member member) { return std::uint64_t{1} << (member - 1); }
constexpr std::uint64_t writer(Member member) { return std::uint64_t{member} << 48U; }

/// The set of the one member that holds it exclusively, or the empty set.
constexpr std::uint64_t exclusive_holder(std::uint64_t word) {
  const auto member = static_cast<Member>((word & writers) >> 48U);
  return member == 0 ? 0 : reader(member);
}

/// Seniority rises after 64 us, and again each time the wait has grown fourfold, up to 262 ms.
constexpr std::uint64_t mark_after(Duration waited) {
  unsigned seniority = 0;
  for (Duration step = std::chrono::microseconds(64); waited >= step && seniority < 7; step *= 4)
    ++seniority;
  return std::uint64_t{1} << (56 + seniority);
}

/// Only writers leave it, so that readers never catch up with one.
inline constexpr std::uint64_t top_mark = std::uint64_t{1} << 63U;

constexpr std::uint64_t marks_up_to(std::uint64_t mark) { return (mark | (mark - 1)) & marks; }

}  // namespace farpoint::global::detail::lock_word
