#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "farpoint/transfer/request.hpp"
#include "transfer/progress/callback_thread.hpp"
#include "transfer/progress/mailbox.hpp"

namespace farpoint::detail {

/// Logs the failure of a request that the program dropped and that no flush has reported.
void log_unreported(const Error& error);
/// Does the work of Request::cancel. Call it with the node's lock held.
void cancel_request(State& state);
/// Marks a state as done, and wakes the threads that are parked on it. It needs no lock.
void wake(State& state);
Error node_closed_error();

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
  bool postponed_ = false;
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

  ~EventLoop() { mailbox_->close(); }

  CallbackThread& callbacks() { return callbacks_; }
  /// This may be used without the lock.
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  /// Ends a request with the error that it holds, if any, and wakes whoever waits for it.
  void finish(State& state);
  void fail(State& state, const Error& error);

  /// Records that the program has called `Node::close`. `closed` may be read without the lock.
  void set_closed() { closed_ = true; }
  bool closed() const { return closed_; }
  /// The error of a request that only waited, and is cancelled. `what` is its kind.
  Error cancellation(std::string_view what) const;

  Deadline now() const { return now_; }
  void set_now(Deadline now) { now_ = now; }
  /// Counts the calls of `run`.
  std::uint64_t turn() const { return turn_; }

  /// Runs the actor before the thread that holds the node's lock returns to the program.
  void schedule(Actor& actor) {
    defer(actor);
    urgent_ = true;
  }
  /// Runs the actor at the next progress call, so that its work can be batched until then.
  void defer(Actor& actor);
  /// Runs the actor in the next turn, after other threads have had a chance to take the lock, and
  /// this one to return to the program.
  void postpone(Actor& actor) {
    if (!std::exchange(actor.postponed_, true)) postponed_.push_back(actor.weak_from_this());
  }
  void set_timer(Actor& actor, Deadline when);
  void add_copy(UnlockedCopy& copy) {
    copies_.push_back(&copy);
    copies_waiting_.store(true, std::memory_order_relaxed);
  }

  /// Takes a turn: runs the actors that wait and the timers that are due. Returns whether any actor
  /// was waiting, or timers are left over.
  bool run();
  Deadline next_timer() const { return timers_.empty() ? Deadline::max() : timers_.begin()->first; }
  /// Takes the oldest copy that waits, or returns null.
  UnlockedCopy* take_copy();

 protected:
  bool run_actors();
  /// Schedules the postponed actors. `run` does it too, unless this has been called for its turn.
  void begin_turn();
  bool urgent() const { return urgent_; }
  bool has_scheduled() const { return !scheduled_.empty(); }
  bool has_postponed() const { return !postponed_.empty(); }
  /// This may be read without the lock.
  bool copies_waiting() const { return copies_waiting_; }

 private:
  CallbackThread callbacks_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Deadline now_;
  std::uint64_t turn_ = 0;
  bool turn_begun_ = false;
  bool urgent_ = false;
  std::vector<std::weak_ptr<Actor>> postponed_;
  std::vector<std::shared_ptr<Actor>> scheduled_;
  std::vector<std::shared_ptr<Actor>> running_;
  std::multimap<Deadline, std::weak_ptr<Actor>> timers_;
  std::deque<UnlockedCopy*> copies_;
  std::atomic<bool> copies_waiting_ = false;
  std::atomic<bool> closed_ = false;
};

/// Bounds how much of a backlog one actor works off in a turn of the loop. A program's queues can
/// be long, and everything else on the node waits while the lock is held.
class TurnBudget {
 public:
  /// At about a microsecond for each step, a turn stays below a millisecond.
  static constexpr unsigned steps = 512;

  TurnBudget(EventLoop& loop, Actor& actor) : loop_(loop), actor_(actor) {}

  /// Returns whether the actor may take another step. If not, it is run again in the next turn.
  bool spend(unsigned cost = 1) {
    if (std::exchange(turn_, loop_.turn()) != loop_.turn()) spent_ = 0;
    if (spent_ >= steps) {
      loop_.postpone(actor_);
      return false;
    }
    spent_ += cost;
    return true;
  }

 private:
  EventLoop& loop_;
  Actor& actor_;
  std::uint64_t turn_ = 0;
  unsigned spent_ = 0;
};

}  // namespace farpoint::detail
