#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

namespace farpoint::rendezvous {

/// Runs the sweeps of a file store on a thread, so that no call waits for one. The modification
/// time of the file `swept` makes all the store's clients take turns, one sweep a second among
/// them.
class Sweeper {
 public:
  Sweeper(const std::string& root, std::function<void()> sweep)
      : mark_(root + "/swept"), sweep_(std::move(sweep)) {}
  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;
  /// Interrupts a sweep, whose rest is left to the store's next client.
  ~Sweeper();

  void start_if_due();
  /// Call this after each record of an ended lease. It keeps the other clients from sweeping the
  /// same records, and returns false if the sweep is to end.
  bool step();

 private:
  void mark() const;

  const std::string mark_;
  const std::function<void()> sweep_;
  const pid_t process_ = getpid();
  std::atomic<bool> running_ = false;
  std::atomic<bool> ending_ = false;
  std::atomic<unsigned> steps_ = 0;
  std::mutex mutex_;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace farpoint::rendezvous
