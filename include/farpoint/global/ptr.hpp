#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

namespace farpoint::global {

/// The number of a member of a Space. Numbers start at 1, and 0 means no member.
using Member = unsigned;

/// A member and an offset in its heap, packed into 64 bits. An Address means the same to every
/// member, so it may be stored in global memory. The null address has all bits zero.
class Address {
 public:
  constexpr Address() = default;
  constexpr Address(Member member, std::uint64_t offset)
      : bits_(std::uint64_t{member} << offset_bits | (offset & offset_mask)) {}

  constexpr Member member() const { return static_cast<Member>(bits_ >> offset_bits); }
  constexpr std::uint64_t offset() const { return bits_ & offset_mask; }
  constexpr explicit operator bool() const { return bits_ != 0; }
  friend constexpr auto operator<=>(const Address&, const Address&) = default;

 private:
  static constexpr unsigned offset_bits = 48;
  static constexpr std::uint64_t offset_mask = (std::uint64_t{1} << offset_bits) - 1;

  std::uint64_t bits_ = 0;
};

/// The address of a `T`. Arithmetic never changes the member.
template <class T>
class Ptr : public Address {
 public:
  using Element = T;

  constexpr Ptr() = default;
  constexpr Ptr(std::nullptr_t) {}
  constexpr explicit Ptr(Address address) : Address(address) {}

  /// Returns a pointer to the `U` that starts `bytes` further on. Use it to reach a field:
  /// `entry.as<int>(offsetof(Entry, count))`.
  template <class U>
  constexpr Ptr<U> as(std::uint64_t bytes = 0) const {
    return Ptr<U>(Address(member(), offset() + bytes));
  }

  constexpr Ptr operator+(std::ptrdiff_t count) const {
    return as<T>(static_cast<std::uint64_t>(count) * sizeof(T));
  }
  constexpr Ptr operator-(std::ptrdiff_t count) const { return *this + -count; }
  constexpr Ptr& operator+=(std::ptrdiff_t count) { return *this = *this + count; }
  constexpr Ptr& operator-=(std::ptrdiff_t count) { return *this = *this - count; }
  constexpr Ptr& operator++() { return *this += 1; }
  constexpr Ptr& operator--() { return *this -= 1; }
  /// Both pointers must point into the same member's heap.
  constexpr std::ptrdiff_t operator-(Ptr other) const {
    return static_cast<std::ptrdiff_t>(offset() - other.offset()) /
           static_cast<std::ptrdiff_t>(sizeof(T));
  }
  constexpr bool operator==(std::nullptr_t) const { return !*this; }
  friend constexpr bool operator==(const Ptr&, const Ptr&) = default;
};

}  // namespace farpoint::global
