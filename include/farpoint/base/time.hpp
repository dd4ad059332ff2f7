#pragma once

#include <chrono>

namespace farpoint {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;
using Deadline = Clock::time_point;

/// Returns `from + timeout` without overflowing, so a timeout of `Duration::max()` means never.
inline Deadline deadline_after(Duration timeout, Deadline from = Clock::now()) {
  return timeout >= Deadline::max() - from ? Deadline::max() : from + timeout;
}

}  // namespace farpoint
