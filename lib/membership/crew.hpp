#pragma once

// The directory's threads. A store call cannot be interrupted, so at the end a thread that is stuck
// in one is left behind. It keeps what it uses alive, and can no longer call the node.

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

class Crew {
 public:
  /// Each thread holds `owner`, which must own the Crew and all that the threads use.
  void work_for(std::weak_ptr<void> owner) { owner_ = std::move(owner); }

  /// Throws `resource_limit`. Does nothing after `stop`.
  void spawn(const char* name, std::function<void()> body);
  /// Runs one of the node's callbacks here and now, unless stopped. Hold no lock.
  void call(const std::function<void()>& callback);

  std::stop_token stopping() const { return stop_.get_token(); }
  /// Waits for the callbacks that other threads are running.
  void stop();
  /// After `stop`: joins the threads that end by the deadline, and leaves the others behind.
  void dismiss(Deadline deadline);

 private:
  struct Hand {
    std::thread thread;
    bool finished = false;
  };

  std::weak_ptr<void> owner_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::list<Hand> hands_;
  std::vector<std::thread::id> calling_;
};

/// Runs tasks one by one in the order of their times, on a thread that the first of them starts.
class Strand {
 public:
  using Timer = std::pair<Deadline, std::uint64_t>;

  Strand(Crew& crew, const char* name) : crew_(crew), name_(name) {}

  Timer post_at(Deadline when, std::function<void()> task);
  void post(std::function<void()> task) { post_at(Clock::now(), std::move(task)); }
  /// Posts one of the node's callbacks.
  void post_call(std::function<void()> callback);
  void cancel(const Timer& timer);

 private:
  void run();

  Crew& crew_;
  const char* name_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Timer, std::function<void()>> tasks_;
  std::uint64_t posted_ = 0;
  bool started_ = false;
};

/// Ends one thread's waits early, so that it looks again.
class Nudge {
 public:
  /// Take it before looking: it is stopped by every later `ring`.
  std::stop_token arm();
  void ring();

 private:
  std::mutex mutex_;
  std::stop_source source_;
};

void sleep_for(Duration duration, const std::stop_token& stop);

/// The pauses between attempts on a store that is down: from 10 ms, doubling up to `longest`.
class Backoff {
 public:
  explicit Backoff(Duration longest) : longest_(longest) {}

  Duration next() { return std::min(longest_, first * (1U << std::min(failures_++, 10U))); }
  void reset() { failures_ = 0; }

 private:
  static constexpr Duration first = std::chrono::milliseconds(10);
  Duration longest_;
  unsigned failures_ = 0;
};

}  // namespace farpoint::detail
