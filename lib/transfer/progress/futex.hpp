#pragma once

// std::atomic::wait has no timeout, so threads sleep on futexes directly.

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "base/system.hpp"

namespace farpoint::detail {

inline void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Duration timeout) {
  const timespec time = to_timespec(timeout);
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, &time);
}

inline void futex_wake(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

}  // namespace farpoint::detail
