#pragma once

// The lock of one line. It names its holders, so that a waiter can check whether they are alive.
//
//   bits 0-47   the members that hold it shared
//   bits 48-55  the member that holds it exclusively, or zero
//   bits 56-63  bit N is set if a caller of priority N is waiting
//
// A caller yields to waiters of higher priority. Priority grows with the wait, so nobody starves,
// not even behind a dead waiter. Waiters set their bit at each poll, so it is always safe to clear.

#include "farpoint/global/space.hpp"

namespace farpoint::global::detail::lock_word {

static_assert(limits::members <= 48);
inline constexpr std::uint64_t readers = (std::uint64_t{1} << 48U) - 1;
inline constexpr std::uint64_t writers = std::uint64_t{0xff} << 48U;
inline constexpr std::uint64_t waiter_bits = std::uint64_t{0xff} << 56U;

/// This is also the member's bit in a set of members.
constexpr std::uint64_t reader(Member member) { return std::uint64_t{1} << (member - 1); }
constexpr std::uint64_t writer(Member member) { return std::uint64_t{member} << 48U; }

/// Returns the exclusive holder as a set of members, which may be empty.
constexpr std::uint64_t exclusive_holder(std::uint64_t word) {
  const auto member = static_cast<Member>((word & writers) >> 48U);
  return member == 0 ? 0 : reader(member);
}

/// Priority rises after 64 us, and again each time the wait has grown fourfold, up to 262 ms.
constexpr std::uint64_t priority_after(Duration waited) {
  unsigned seniority = 0;
  for (Duration step = std::chrono::microseconds(64); waited >= step && seniority < 7; step *= 4)
    ++seniority;
  return std::uint64_t{1} << (56 + seniority);
}

/// Only writers set this bit, so readers never reach the priority of a long-waiting writer.
inline constexpr std::uint64_t top_priority = std::uint64_t{1} << 63U;

constexpr std::uint64_t priorities_up_to(std::uint64_t priority) {
  return (priority | (priority - 1)) & waiter_bits;
}

}  // namespace farpoint::global::detail::lock_word
