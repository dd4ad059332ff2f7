#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "base/fork.hpp"
#include "base/memory_reserve.hpp"

namespace farpoint::detail {

/// Hands tasks to an EventLoop from any thread, whether or not that thread holds the loop's lock.
/// It may outlive the loop.
class Mailbox {
 public:
  using Task = std::function<void()>;

  /// The task runs in one of the loop's next turns, unless the loop ends first. In a forked child
  /// it never runs.
  void post(Task task) {
    if (fork_generation() != generation_) return;
    const UseReserve reserve;
    const std::scoped_lock lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
    if (!pending_.exchange(true) && wake_) wake_();
  }

  // These are for the loop.

  /// `wake` must take no lock.
  void set_waker(std::function<void()> wake) {
    const std::scoped_lock lock(mutex_);
    wake_ = std::move(wake);
  }

  bool pending() const { return pending_; }

  std::vector<Task> take() {
    const std::scoped_lock lock(mutex_);
    pending_ = false;
    return std::exchange(tasks_, {});
  }

  void close() {
    std::vector<Task> dropped;  // Destroying one may post, so that comes after the unlock.
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    dropped.swap(tasks_);
  }

 private:
  const unsigned generation_ = fork_generation();
  std::mutex mutex_;
  std::vector<Task> tasks_;
  std::function<void()> wake_;
  std::atomic<bool> pending_ = false;
  bool closed_ = false;
};

}  // namespace farpoint::detail
