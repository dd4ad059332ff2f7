#pragma once

// The CPU's reads, writes and atomics on a segment, used by its owner and by peers that map it.

#include <algorithm>
#include <atomic>
#include <cstring>

#include "farpoint/base/error.hpp"
#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

constexpr bool within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  return offset <= size && length <= size - offset;
}

template <class T>
bool is_word(const std::byte* address, std::size_t length) {
  return length == sizeof(T) && reinterpret_cast<std::uintptr_t>(address) % sizeof(T) == 0;
}

template <class T>
std::atomic_ref<T> word_at(const std::byte* address) {
  return std::atomic_ref(*reinterpret_cast<T*>(const_cast<std::byte*>(address)));
}

template <class T>
void store_word(std::byte* segment, const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  word_at<T>(segment).store(value, std::memory_order_release);
}

template <class T>
void load_word(std::byte* into, const std::byte* segment) {
  const T value = word_at<T>(segment).load(std::memory_order_acquire);
  std::memcpy(into, &value, sizeof value);
}

/// The CPU cannot guess where a batch's next short blocks lie, so a loop over them fetches the one
/// this many ahead.
inline constexpr std::size_t prefetch_distance = 6;

inline void prefetch_block(const std::byte* address, std::size_t length) {
  constexpr std::size_t line = 64;
  // The hardware follows on from there.
  constexpr std::size_t most = 4 * line;
  for (std::size_t at = 0; at < std::min(length, most); at += line)
    __builtin_prefetch(address + at);
}

// memcpy may tear a word or store it twice, so an aligned word is copied atomically. Anything else
// uses memmove, because a node may put from its own segment into the same segment.
inline void write_segment(std::byte* segment, const std::byte* from, std::size_t length) {
  if (is_word<std::uint64_t>(segment, length)) {
    store_word<std::uint64_t>(segment, from);
  } else if (is_word<std::uint32_t>(segment, length)) {
    store_word<std::uint32_t>(segment, from);
  } else if (length != 0) {
    std::memmove(segment, from, length);
  }
}

inline void read_segment(std::byte* into, const std::byte* segment, std::size_t length) {
  if (is_word<std::uint64_t>(segment, length)) {
    load_word<std::uint64_t>(into, segment);
  } else if (is_word<std::uint32_t>(segment, length)) {
    load_word<std::uint32_t>(into, segment);
  } else if (length != 0) {
    std::memmove(into, segment, length);
  }
}

template <class T>
T apply_atomic(std::byte* address, const Operands& operands) {
  const std::atomic_ref<T> word = word_at<T>(address);
  const auto value = static_cast<T>(operands.value);
  auto expected = static_cast<T>(operands.expected);
  switch (operands.op) {
    case AtomicOp::add:
      return word.fetch_add(value);
    case AtomicOp::bit_and:
      return word.fetch_and(value);
    case AtomicOp::bit_or:
      return word.fetch_or(value);
    case AtomicOp::bit_xor:
      return word.fetch_xor(value);
    case AtomicOp::swap:
      return word.exchange(value);
    case AtomicOp::compare_swap:
      word.compare_exchange_strong(expected, value);
      break;
  }
  return expected;
}

inline std::uint64_t apply_atomic(std::byte* address, const Operands& operands) {
  return operands.width == sizeof(std::uint32_t) ? apply_atomic<std::uint32_t>(address, operands)
                                                 : apply_atomic<std::uint64_t>(address, operands);
}

/// Returns how many of a block's `left` bytes to move into `room`, or 0 to wait for more room. A
/// block is split only at a cache line of the segment, so no word is torn.
constexpr std::uint64_t piece_size(std::uint64_t address, std::uint64_t left, std::uint64_t room) {
  constexpr std::uint64_t line = 64;
  if (left <= room) return left;
  return room < 8 * line ? 0 : room - (address + room) % line;
}

}  // namespace farpoint::detail
