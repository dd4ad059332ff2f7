#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "measure/channel.hpp"

namespace farpoint::tools {

/// Of this thread.
std::vector<int> current_cpus();
void pin(std::span<const int> cpus);
/// What this process was allowed when it first asked.
const std::vector<int>& allowed_cpus();
/// The first two of those, or its only one twice.
std::array<int, 2> measuring_cpus();
/// Whether other work takes a good share of one of them now. It spins on each for 50 ms.
bool measuring_cpus_are_busy();

/// A child that runs `body` on the second of those CPUs, while this thread, and the threads that it
/// starts, are pinned to the first. It forks, so no Node or UCP context may exist yet.
class PeerProcess {
 public:
  /// What `body` throws is thrown by this side's next `receive`.
  explicit PeerProcess(const std::function<void(const Channel&)>& body,
                       Duration patience = std::chrono::minutes(1));
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;
  ~PeerProcess();

  const Channel& channel() const { return channel_; }
  pid_t pid() const { return pid_; }

 private:
  Channel channel_;
  pid_t pid_;
};

}  // namespace farpoint::tools
