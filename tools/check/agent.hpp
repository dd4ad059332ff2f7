#pragma once

// Each side of a check has an agent, which starts and kills that side's workers and passes requests
// on to them. It is a process of its own that never makes a node or loads CUDA, because neither
// survives `fork`. So a worker that crashes or hangs costs one row, and not the whole check.

#include "check/host.hpp"
#include "measure/peer_process.hpp"

namespace farpoint::tools::check {

class Agent {
 public:
  /// Forks, so call it before this process has a node. `options` are those of the workers' nodes.
  explicit Agent(const NodeOptions& options);

  /// Every request gets one answer, within the time in its key `patience`. The request `kill` ends
  /// the worker, and any other starts one if there is none.
  const perf::Control& control() const { return *control_; }

 private:
  PeerProcess process_;
  std::unique_ptr<perf::Control> control_;
};

}  // namespace farpoint::tools::check
