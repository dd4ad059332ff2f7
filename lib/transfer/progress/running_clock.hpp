#pragma once

#include "farpoint/base/time.hpp"

namespace farpoint::detail {

/// The clock of a node's deadlines. It leaves out the time in which the process did not run, as
/// under SIGSTOP, a debugger or a frozen container, since a peer could not be heard then.
class RunningClock {
 public:
  /// A node that runs reads its clock at least this often, unless it has said that it sleeps.
  static constexpr Duration longest_gap = std::chrono::milliseconds(10);

  /// Returns this clock's time at the given real time.
  Deadline at(Deadline real) {
    if (real > next_reading_by_) paused_ += real - next_reading_by_;
    next_reading_by_ = real + longest_gap;
    return real - paused_;
  }

  /// Says that the node goes to sleep, and returns for how long it may. A pause within a sleep goes
  /// unnoticed, so the node sleeps for only a part of the time that is left until a timer.
  Duration begin_sleep(Duration until_timer) {
    const Duration time = until_timer <= longest_gap ? until_timer : until_timer / 4;
    next_reading_by_ += time;
    return time;
  }

 private:
  Deadline next_reading_by_ = Deadline::max();
  Duration paused_{};
};

}  // namespace farpoint::detail
