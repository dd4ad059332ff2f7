#pragma once

#include <atomic>

#include "transfer/memory/segment_access.hpp"

namespace farpoint::detail {

/// A single-producer, single-consumer queue of frames in shared memory. Zeroed memory is empty.
///
/// An entry is a length word followed by a frame. The word is written last, so a writer that dies
/// leaves no partial frame. A short frame arrives in the same cache line that the reader polls.
struct Ring {
  static constexpr std::size_t line = 64;
  static constexpr std::size_t capacity = std::size_t{512} << 10U;
  static constexpr std::uint64_t wrap = ~std::uint64_t{0};
  static constexpr std::size_t word = sizeof(std::uint64_t);

  static constexpr std::size_t footprint(std::size_t size) {
    return (word + size + line - 1) / line * line;
  }

  alignas(line) std::atomic<std::uint64_t> consumed;
  alignas(line) std::atomic<std::uint32_t> reader_asleep;
  alignas(line) std::byte data[capacity];  // NOLINT(*-avoid-c-arrays): its layout is shared
};

class RingWriter {
 public:
  explicit RingWriter(Ring& ring) : ring_(ring) {}

  /// Returns room for `size` bytes, or null while the ring is too full.
  std::byte* reserve(std::size_t size) {
    // The extra cache line holds the zero length word that marks the end of the queue.
    const std::size_t needed = Ring::footprint(size) + Ring::line;
    const std::size_t to_end = Ring::capacity - position_ % Ring::capacity;
    if (needed > to_end) {
      if (!has_room(to_end + Ring::line)) return nullptr;
      advance(Ring::wrap, to_end);
    }
    return has_room(needed) ? at(position_) + Ring::word : nullptr;
  }

  void publish(std::size_t size) { advance(size, Ring::footprint(size)); }

  /// Returns true once for each time that the reader has gone to sleep.
  bool must_wake_reader() {
    return ring_.reader_asleep.load() != 0 && ring_.reader_asleep.exchange(0) != 0;
  }

 private:
  std::byte* at(std::uint64_t position) { return &ring_.data[position % Ring::capacity]; }

  bool has_room(std::size_t size) {
    if (position_ + size - consumed_ > Ring::capacity)
      consumed_ = ring_.consumed.load(std::memory_order_acquire);
    return position_ + size - consumed_ <= Ring::capacity;
  }

  void advance(std::uint64_t length, std::size_t footprint) {
    word_at<std::uint64_t>(at(position_ + footprint)).store(0, std::memory_order_relaxed);
    // Sequentially consistent, so that the reader sees this entry or the writer sees it asleep.
    word_at<std::uint64_t>(at(position_)).store(length);
    position_ += footprint;
    // The next two short frames then find their end marks in this CPU's cache.
    prefetch_for_write(at(position_ + Ring::line));
    prefetch_for_write(at(position_ + 2 * Ring::line));
  }

  static void prefetch_for_write(const std::byte* address) {
#if defined(__x86_64__)
    // The built-in gives this instruction only if the build names a CPU.
    asm volatile("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
  }

  Ring& ring_;
  std::uint64_t position_ = 0;
  std::uint64_t consumed_ = 0;
};

class RingReader {
 public:
  explicit RingReader(Ring& ring) : ring_(ring) {}

  bool empty() const { return length() == 0; }

  /// Returns the next entry, an empty span if there is none, or nullopt if the ring is corrupt.
  std::optional<Bytes> front() {
    std::uint64_t size = length();
    if (size == Ring::wrap) {
      consume(Ring::capacity - offset());
      size = length();
    }
    if (size > Ring::capacity - offset() - Ring::word) return std::nullopt;
    return Bytes(&ring_.data[offset() + Ring::word], size);
  }

  void pop(Bytes entry) { consume(Ring::footprint(entry.size())); }

  void set_asleep(bool asleep) { ring_.reader_asleep.store(asleep ? 1 : 0); }

 private:
  std::size_t offset() const { return position_ % Ring::capacity; }
  std::uint64_t length() const { return word_at<std::uint64_t>(&ring_.data[offset()]).load(); }
  void consume(std::size_t size) {
    ring_.consumed.store(position_ += size, std::memory_order_release);
  }

  Ring& ring_;
  std::uint64_t position_ = 0;
};

}  // namespace farpoint::detail
