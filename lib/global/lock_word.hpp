#pragma once

// The lock of one line, as far as it lies in the home's segment. A member that maps the heap takes
// a free line here with one atomic. Every other request goes to the home's LockTable.
//
//   bits 0-47   the members that hold it shared through their mapping, each at most once
//   bits 48-55  the member that holds it exclusively in that way, or zero
//   bit  56     the LockTable has holders or waiters for it

#include "global/layout.hpp"
#include "transfer/memory/segment_access.hpp"

namespace farpoint::global::detail {

class LockWord {
 public:
  LockWord(std::byte* segment, const Layout& layout, std::uint64_t line)
      : word_(farpoint::detail::word_at<std::uint64_t>(segment + layout.lock(line))) {}

  bool try_take(Member member, bool shared) const {
    const std::uint64_t tolerated = shared ? all_members & ~member_bit(member) : 0;
    std::uint64_t before = 0;
    while (!word_.compare_exchange_weak(before, before | hold(member, shared))) {
      if ((before & ~tolerated) != 0) return false;
    }
    return true;
  }

  /// Does nothing if the member does not hold it. Returns whether the home must be told.
  bool release(Member member, bool shared) const {
    std::uint64_t before = hold(member, shared);
    const auto holds = [&] {
      return (before & (shared ? member_bit(member) : writers)) == hold(member, shared);
    };
    while (holds() && !word_.compare_exchange_weak(before, before & ~hold(member, shared))) {
    }
    return (before & in_table) != 0;
  }

  // The others are for the home alone.

  /// Returns the members whose holds exclude a new one.
  std::uint64_t blockers(bool shared) const {
    const std::uint64_t word = word_.load();
    const auto writer = static_cast<Member>((word & writers) >> 48U);
    return (writer == 0 ? 0 : member_bit(writer)) | (shared ? 0 : word & all_members);
  }
  void enter_table() const { word_.fetch_or(in_table); }
  void leave_table() const { word_.fetch_and(~in_table); }

 private:
  static constexpr std::uint64_t writers = std::uint64_t{0xff} << 48U;
  static constexpr std::uint64_t in_table = std::uint64_t{1} << 56U;

  static std::uint64_t hold(Member member, bool shared) {
    return shared ? member_bit(member) : std::uint64_t{member} << 48U;
  }

  std::atomic_ref<std::uint64_t> word_;
};

}  // namespace farpoint::global::detail
