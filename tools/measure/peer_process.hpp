#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <string>
#include <string_view>

#include "base/system.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint::tools {

/// Short messages between a measurement's two processes, apart from what is being measured.
class Channel {
 public:
  Channel() = default;
  Channel(Fd socket, Duration patience) : socket_(std::move(socket)), patience_(patience) {}

  void send(std::string_view message, errc failure = {}) const;
  /// Throws the other side's failure, or `peer_lost` when that side is gone.
  std::string receive() const;
  /// Whether `receive` would return or throw within `timeout`.
  bool ready(Duration timeout = {}) const;
  /// Tells the other side that this one is gone, and waits for a while until that one is.
  void hang_up() const;

 private:
  Fd socket_;
  Duration patience_{};
};

/// The first two CPUs that this process was allowed, or its only one twice.
const std::array<int, 2>& measuring_cpus();
/// Whether other work takes a good share of one of them now. It spins on each for 50 ms.
bool measuring_cpus_are_busy();

/// A child that runs `body` on the second of those CPUs, while this thread, and the threads that it
/// starts, are pinned to the first. It forks, so no Node or UCP context may exist yet.
class PeerProcess {
 public:
  /// What `body` throws is thrown by this side's next `receive`.
  explicit PeerProcess(const std::function<void(const Channel&)>& body);
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;
  ~PeerProcess();

  const Channel& channel() const { return channel_; }

 private:
  Channel channel_;
  pid_t pid_;
};

}  // namespace farpoint::tools
