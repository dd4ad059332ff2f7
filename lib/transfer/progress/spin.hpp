#pragma once

#include <atomic>

#include "farpoint/base/time.hpp"

namespace farpoint::detail {

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Decides how a node's threads wait for the next event. They spin while they have CPUs to spare,
/// and go to sleep at once while other threads need those CPUs, or if the process has too small a
/// CPU quota to spend it on spinning. Thread-safe.
class SpinPolicy {
 public:
  SpinPolicy();

  /// Whether threads do not spin at all for now.
  bool crowded(Deadline now) const { return now < crowded_until_.load(std::memory_order_relaxed); }
  /// Whether a thread that has seen no event since `last_event` should sleep.
  bool over(Deadline now, Deadline last_event) const;
  /// One turn of such a thread's spin.
  void pause(Deadline now, Deadline last_event);
  /// Says that an event is likely by then, because a long transfer is under way.
  void expect_event(Deadline by) { expected_.store(by, std::memory_order_relaxed); }

 private:
  std::atomic<Deadline> expected_{};
  std::atomic<Deadline> shared_until_{};   // A yield has let another thread run.
  std::atomic<Deadline> crowded_until_{};  // That thread has kept the CPU for long.
  std::atomic<Duration> crowded_time_{};
};

}  // namespace farpoint::detail
