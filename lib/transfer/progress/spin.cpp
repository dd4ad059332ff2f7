#include "transfer/progress/spin.hpp"

#include <algorithm>
#include <thread>

#include "base/cgroup.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto relaxed = std::memory_order_relaxed;

// This covers several loopback round trips, so that a busy exchange never sleeps.
constexpr Duration spin_time = 100us;
// A round trip ends before this if both sides have a CPU, and so pays for no yield.
constexpr Duration yield_after = 25us;
// A yield that finds nothing else to run is quicker than this.
constexpr Duration lone_yield = 5us;
// A yield that takes this long has lost a time slice. A sleeper would have been woken sooner.
constexpr Duration costly_yield = 500us;
constexpr Duration shared_time = 100us;
// Spinning then stops for twice that time, which doubles while it keeps happening, up to this.
constexpr Duration longest_crowded_time = 500ms;
// Below this, two threads that spin for each other use up the quota, and the kernel then stops the
// whole container for the rest of its period.
constexpr double least_quota = 2;

}  // namespace

SpinPolicy::SpinPolicy() {
  if (cpu_quota().value_or(least_quota) < least_quota) crowded_until_ = Deadline::max();
}

bool SpinPolicy::over(Deadline now, Deadline last_event) const {
  if (crowded(now)) return now > last_event;
  return now - last_event > spin_time && now > expected_.load(relaxed);
}

void SpinPolicy::pause(Deadline now, Deadline last_event) {
  if (crowded(now) || (now - last_event < yield_after && now > shared_until_.load(relaxed)))
    return relax();
  // The thread that this one waits for may need this very CPU.
  const Deadline before = Clock::now();
  std::this_thread::yield();
  const Deadline after = Clock::now();
  if (after - before <= lone_yield) return crowded_time_.store({}, relaxed);
  shared_until_.store(after + shared_time, relaxed);
  if (after - before <= costly_yield) return;
  const Duration time =
      std::min(2 * std::max(crowded_time_.load(relaxed), after - before), longest_crowded_time);
  crowded_time_.store(time, relaxed);
  crowded_until_.store(after + time, relaxed);
}

}  // namespace farpoint::detail
