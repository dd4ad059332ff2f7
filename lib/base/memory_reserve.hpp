#pragma once

// A node cannot stop halfway through a frame or a completion, so its own allocations must not fail.
// When they would, they get address space from a reserve, and the program's calls are refused with
// `resource_limit` until the reserve is whole again.

#include <atomic>
#include <new>

#include "farpoint/base/error.hpp"

namespace farpoint {

/// While this is above zero, the thread's `operator new` may draw on the reserve.
[[gnu::visibility("hidden")]] extern constinit thread_local unsigned reserve_users;
[[gnu::visibility("hidden")]] extern std::atomic<bool> reserve_is_whole;

class UseReserve {
 public:
  UseReserve() { ++reserve_users; }
  UseReserve(const UseReserve&) = delete;
  UseReserve& operator=(const UseReserve&) = delete;
  ~UseReserve() { --reserve_users; }
};

/// Sets the reserve aside, or what has been used of it. Throws `std::bad_alloc` if it cannot.
void refill_reserve();
/// Throws `resource_limit`, even if there is no memory for its message.
[[noreturn]] void throw_out_of_memory();

/// Runs a call of the program's that adds work, unless memory has run out.
template <class Call>
[[gnu::always_inline]] inline auto within_memory(Call call) {
  try {
    if (!reserve_is_whole.load(std::memory_order_relaxed)) refill_reserve();
    return call();
  } catch (const std::bad_alloc&) {
    throw_out_of_memory();
  }
}

}  // namespace farpoint
