#pragma once

// Copies with non-temporal stores, which go to memory without first fetching the lines that they
// replace. That is quicker than memcpy if those lines are in no cache, or in another CPU's.

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace farpoint::detail {

/// In a shorter block, the partial lines at its ends cost more than streaming saves.
inline constexpr std::size_t shortest_streamed_block = 2048;

#if defined(__x86_64__)

/// The two ranges must not overlap. Other CPUs may not see the bytes until `finish_streaming`.
inline void copy_streaming(std::byte* to, const std::byte* from, std::size_t length) {
  constexpr std::size_t line = 64;
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(to) % line;
  std::size_t done = head < length ? head : length;
  std::memcpy(to, from, done);
  for (; length - done >= line; done += line) {
    const auto* const source = reinterpret_cast<const __m128i*>(from + done);
    auto* const target = reinterpret_cast<__m128i*>(to + done);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < line / sizeof(__m128i); ++i)
      _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  std::memcpy(to + done, from + done, length - done);
}

/// Orders this thread's streamed stores before its later stores.
inline void finish_streaming() { _mm_sfence(); }

#else

inline void copy_streaming(std::byte* to, const std::byte* from, std::size_t length) {
  std::memcpy(to, from, length);
}

inline void finish_streaming() {}

#endif

}  // namespace farpoint::detail
