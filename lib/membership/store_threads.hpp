#pragma once

// The threads of a Directory. A call to the store cannot be interrupted, so at shutdown a thread
// that is stuck in one is detached. It keeps its data alive, and can no longer call the node.

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "farpoint/base/time.hpp"

namespace farpoint::detail {

class StoreThreads {
 public:
  /// Each thread keeps `owner` alive, which must own this object and all that the threads use.
  void set_owner(std::weak_ptr<void> owner) { owner_ = std::move(owner); }

  /// Starts a thread, or throws `resource_limit`. Does nothing after `stop`.
  void spawn(const char* name, std::function<void()> body);
  /// Runs a callback of the node on this thread, unless stopped. The caller must hold no lock.
  void run_callback(const std::function<void()>& callback);

  std::stop_token stopping() const { return stop_.get_token(); }
  /// Waits for running callbacks to return, prevents new ones, and asks the threads to stop.
  void stop();
  /// After `stop`, joins the threads that end by the deadline and detaches the others.
  void join_until(Deadline deadline);

 private:
  struct Thread {
    std::thread thread;
    bool finished = false;
  };

  std::weak_ptr<void> owner_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::list<Thread> threads_;
  std::vector<std::thread::id> calling_;
};

/// Runs tasks one at a time, each when it is due.
class TaskQueue {
 public:
  using Timer = std::pair<Deadline, std::uint64_t>;

  TaskQueue(StoreThreads& threads, const char* name) : threads_(threads), name_(name) {}

  /// Starts the thread unless it runs, or throws `resource_limit`. Tasks wait until then.
  void start();

  Timer post_at(Deadline when, std::function<void()> task);
  void post(std::function<void()> task) { post_at(Clock::now(), std::move(task)); }
  /// Posts a task that passes `callback` to `StoreThreads::run_callback`.
  void post_callback(std::function<void()> callback);
  void cancel(const Timer& timer);

 private:
  void run();

  StoreThreads& threads_;
  const char* name_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Timer, std::function<void()>> tasks_;
  std::uint64_t posted_ = 0;
  bool started_ = false;
};

/// Interrupts the waits of one thread, so that it reads the store again.
class Wakeup {
 public:
  /// Take the token before reading the store, so that a wake-up during the read is not lost.
  std::stop_token token();
  void wake();

 private:
  std::mutex mutex_;
  std::stop_source source_;
};

}  // namespace farpoint::detail
