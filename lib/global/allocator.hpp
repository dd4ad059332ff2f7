#pragma once

// The changes to a heap's bitmap and block lengths. The home makes them for its callers, and a
// member that maps the heap makes them itself. One that dies halfway leaks at most one block, and
// holds up nobody.

#include <optional>

#include "global/messages.hpp"
#include "transfer/memory/segment_access.hpp"

namespace farpoint::global::detail {

struct Lines {
  std::uint64_t first;
  std::uint64_t count;

  std::uint64_t first_word() const { return first / 64; }
  std::uint64_t end_word() const { return (first + count + 63) / 64; }
  /// Returns the bits of these lines in one word of the bitmap.
  std::uint64_t mask(std::uint64_t word) const {
    const std::uint64_t low = std::max(first, word * 64) - word * 64;
    const std::uint64_t high = std::min(first + count, word * 64 + 64) - word * 64;
    return ~std::uint64_t{0} >> (64 - (high - low)) << low;
  }
};

class Allocator {
 public:
  Allocator(std::byte* segment, const Layout& layout) : segment_(segment), layout_(layout) {}

  /// Returns what HeapOp says, or nothing if the request has to go through the home.
  std::optional<std::uint64_t> apply(const Message& request) const {
    const auto op = static_cast<HeapOp>(request.flag);
    const std::uint64_t first = request.offset;
    if (op == HeapOp::allocate) {
      if (!take({first, request.count})) return 0;
      return length(first) = static_cast<std::uint32_t>(request.count);
    }
    if (op == HeapOp::extend) return extend(first, request.value, request.count);
    std::uint32_t lines = length(first).load();
    const auto kept = static_cast<std::uint32_t>(op == HeapOp::free ? 0 : request.count);
    do {
      if (lines == shrinking) return std::nullopt;
      if (op == HeapOp::measure || lines <= kept) return lines;
    } while (!length(first).compare_exchange_weak(lines, kept));
    release({first + kept, lines - kept});
    return lines;
  }

  /// For the home alone. Returns nothing, and changes nothing, unless `in_time` returns true. The
  /// block cannot be freed meanwhile, so a home that is stopped here never cuts a later one short.
  template <class InTime>
  std::optional<std::uint64_t> shrink_if(const Message& request, InTime in_time) const {
    const std::uint64_t first = request.offset;
    std::uint32_t lines = length(first).load();
    do {
      if (lines <= request.count) return lines;
    } while (!length(first).compare_exchange_weak(lines, shrinking));
    if (!in_time()) {
      length(first) = lines;
      return std::nullopt;
    }
    length(first) = static_cast<std::uint32_t>(request.count);
    release({first + request.count, lines - request.count});
    return lines;
  }

 private:
  static constexpr std::uint32_t shrinking = UINT32_MAX;
  static_assert(limits::bytes / line_size < shrinking);

  std::atomic_ref<std::uint32_t> length(std::uint64_t line) const {
    return farpoint::detail::word_at<std::uint32_t>(segment_ + layout_.length(line));
  }
  std::atomic_ref<std::uint64_t> used(std::uint64_t word) const {
    return farpoint::detail::word_at<std::uint64_t>(segment_ + layout_.used(word));
  }

  /// Marks the lines as used. Returns false, and changes nothing, if another caller got one first.
  bool take(Lines run) const {
    for (std::uint64_t word = run.first_word(); word < run.end_word(); ++word) {
      std::uint64_t before = used(word).load();
      while ((before & run.mask(word)) == 0 &&
             !used(word).compare_exchange_weak(before, before | run.mask(word))) {
      }
      if ((before & run.mask(word)) == 0) continue;
      if (word != run.first_word()) release({run.first, word * 64 - run.first});
      return false;
    }
    return true;
  }

  void release(Lines run) const {
    for (std::uint64_t word = run.first_word(); word < run.end_word(); ++word)
      used(word).fetch_and(~run.mask(word));
  }

  /// If this comes so late that another block of the same length starts there, that one gains
  /// zeroed lines that are freed with it, which does no harm.
  std::optional<std::uint64_t> extend(std::uint64_t first, std::uint64_t lines,
                                      std::uint64_t wanted) const {
    length(first + lines) = 0;
    auto found = static_cast<std::uint32_t>(lines);
    if (length(first).compare_exchange_strong(found, static_cast<std::uint32_t>(wanted)))
      return lines;
    if (found == shrinking) return std::nullopt;
    release({first + lines, wanted - lines});
    return 0;
  }

  std::byte* const segment_;
  const Layout layout_;
};

}  // namespace farpoint::global::detail
