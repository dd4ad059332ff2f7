#pragma once

#include <csignal>

namespace farpoint::tools {

/// Blocks SIGINT, SIGTERM and SIGHUP. Create it before printing `ready`, so that a signal that
/// follows at once still leads to a clean exit.
class StopSignals {
 public:
  StopSignals();
  /// Waits for one of the signals. A second signal then kills the process.
  void wait() const;

 private:
  sigset_t signals_{};
};

}  // namespace farpoint::tools
