#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "farpoint/transfer/request.hpp"
#include "transfer/progress/callback_thread.hpp"

namespace farpoint::detail {

/// Logs the failure of a request that the program dropped and that no flush has reported.
void log_unreported(const Error& error);
/// Does the work of Request::cancel. Call it with the node's lock held.
void cancel_request(State& state);

/// An object with work that must run outside the transports' callbacks, or at a given time.
class Actor : public std::enable_shared_from_this<Actor> {
 public:
  Actor() = default;
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;
  virtual ~Actor() = default;

  /// Called once after any number of calls to `EventLoop::schedule`.
  virtual void run() {}
  /// The loop keeps only an actor's earliest timer, so this must set the later ones again.
  virtual void on_timer(Deadline /*now*/) {}

 private:
  friend class EventLoop;
  bool scheduled_ = false;
  Deadline due_ = Deadline::max();
};

/// A copy that is made without the node's lock, so that several threads can copy at once.
class UnlockedCopy {
 public:
  virtual bool copy() noexcept = 0;
  /// Called with the node's lock held and the result of `copy`.
  virtual void copied(bool succeeded) = 0;

 protected:
  ~UnlockedCopy() = default;
};

/// A node's scheduled work, timers and request completion. It has no thread, lock or clock: Reactor
/// adds those, and a test can drive it step by step on a clock of its own.
class EventLoop {
 public:
  explicit EventLoop(CallbackThread::Executor executor = {}) : callbacks_(std::move(executor)) {}

  CallbackThread& callbacks() { return callbacks_; }
  /// Ends a request with the error that it holds, if any, and wakes whoever waits for it.
  void finish(State& state);
  void fail(State& state, const Error& error);

  Deadline now() const { return now_; }
  void set_now(Deadline now) { now_ = now; }

  /// Runs the actor before the thread that holds the node's lock returns to the program.
  void schedule(Actor& actor) {
    defer(actor);
    urgent_ = true;
  }
  /// Runs the actor at the next progress call, so that its work can be batched until then.
  void defer(Actor& actor);
  void set_timer(Actor& actor, Deadline when);
  void add_copy(UnlockedCopy& copy) {
    copies_.push_back(&copy);
    copies_waiting_.store(true, std::memory_order_relaxed);
  }

  /// Runs the scheduled actors and the timers that are due. Returns whether any actor was waiting.
  bool run();
  Deadline next_timer() const { return timers_.empty() ? Deadline::max() : timers_.begin()->first; }
  /// Takes the oldest copy that waits, or returns null.
  UnlockedCopy* take_copy();

 protected:
  bool run_actors();
  bool urgent() const { return urgent_; }
  /// This may be read without the lock.
  bool copies_waiting() const { return copies_waiting_; }

 private:
  CallbackThread callbacks_;
  Deadline now_;
  bool urgent_ = false;
  std::vector<std::shared_ptr<Actor>> scheduled_;
  std::vector<std::shared_ptr<Actor>> running_;
  std::multimap<Deadline, std::weak_ptr<Actor>> timers_;
  std::deque<UnlockedCopy*> copies_;
  std::atomic<bool> copies_waiting_ = false;
};

}  // namespace farpoint::detail
