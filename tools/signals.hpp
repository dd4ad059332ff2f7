#pragma once

#include <csignal>

namespace farpoint::tools {

/// Holds SIGINT, SIGTERM and SIGHUP back from now on. Make it before printing `ready`, so that a
/// signal that follows at once still ends in a clean exit.
class StopSignals {
 public:
  StopSignals();
  /// Returns once one has come. A second one then ends the process.
  void wait() const;

 private:
  sigset_t signals_{};
};

}  // namespace farpoint::tools
