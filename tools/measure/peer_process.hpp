#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "measure/channel.hpp"

namespace farpoint::tools {

/// Returns the CPUs on which this thread may run.
std::vector<int> current_cpus();
void pin(std::span<const int> cpus);
/// Returns what `current_cpus` returned at the first call of this function, before any pinning.
const std::vector<int>& allowed_cpus();
/// Returns the first two allowed CPUs, or the only one twice.
std::array<int, 2> measuring_cpus();
/// Returns true if other work is using either of them. It spins on each for 50 ms to find out.
bool measuring_cpus_are_busy();

/// Forks a child that runs `body` on the second measuring CPU, and pins this thread and its later
/// threads to the first. No Node or UCP context may exist yet, since they do not survive a fork.
class PeerProcess {
 public:
  /// An exception from `body` is rethrown by the parent's next `receive`.
  explicit PeerProcess(const std::function<void(const Channel&)>& body,
                       Duration timeout = std::chrono::minutes(1));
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
