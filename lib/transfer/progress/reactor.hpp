#pragma once

#include <mutex>
#include <thread>

#include "base/backoff.hpp"
#include "base/fork.hpp"
#include "base/memory_reserve.hpp"
#include "base/system.hpp"
#include "transfer/progress/event_loop.hpp"
#include "transfer/progress/running_clock.hpp"
#include "transfer/progress/spin.hpp"

namespace farpoint::detail {

/// A transport or descriptor that the reactor polls and sleeps on.
class EventSource {
 public:
  /// Called on every progress. Returns whether anything happened.
  virtual bool poll() { return false; }
  /// Prepares the descriptor to wake the service thread. Returns false if events are waiting.
  virtual bool arm() { return true; }
  virtual void disarm() {}
  /// Called when the descriptor given to `Reactor::watch` is ready, or has failed.
  virtual void readable() {}

 protected:
  ~EventSource() = default;
};

/// Adds a node's lock, clock and threads to its EventLoop. A thread that waits for a request drives
/// progress, spins briefly and then sleeps on a futex. The service thread pauses while other
/// threads drive progress, takes over when they stop, and sleeps when the node is idle.
///
/// The Driver's calls take the lock themselves, and the EventLoop's calls need it held. Event
/// sources are added and removed with the lock held, and never from their own `poll`.
class Reactor final : public EventLoop, public Driver {
 public:
  /// Holds the node's lock. Threads that drive progress let a thread that wants it go first.
  class Lock {
   public:
    explicit Lock(Reactor& reactor);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { reactor_.mutex_.unlock(); }

   private:
    Reactor& reactor_;
  };

  /// What the thread does after a Change: it may `wait` and so drive progress itself, or it will
  /// `leave`, and the service thread must be woken to do that.
  enum class Then { wait, leave };

  /// Holds the lock, and on its release runs the work that was scheduled meanwhile.
  class Change {
   public:
    explicit Change(Reactor& reactor, Then then = Then::wait)
        : lock_(reactor), reactor_(reactor), then_(then) {
      reactor.refresh();
    }
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change() {
      reactor_.posted();
      if (then_ == Then::leave || reactor_.has_sleepers()) reactor_.hand_over();
    }

   private:
    Lock lock_;
    Reactor& reactor_;
    Then then_;
  };

  explicit Reactor(CallbackThread::Executor executor);
  ~Reactor() { stop(); }

  /// Starts the service thread, which calls `wrapper` with its main loop as the argument.
  void start(std::function<void(const std::function<void()>&)> wrapper);
  void stop();

  bool wait(State& state, Deadline deadline) override;
  void poll() override;
  void cancel(State& state) override;
  void abandon(State& state) override;
  void attach(State* state, std::function<void()> continuation) override;
  void watch(State& state, std::function<void()> ended) override;
  /// Counts a part of the program in or out that may sleep on a descriptor, and so drives no
  /// progress. While there is one, the service thread takes over as soon as any call returns. This
  /// needs no lock.
  void expect_sleeper(bool expected);

  /// Whether this is a child of `fork`, where the node has no threads, its lock may be held for
  /// ever, and its rings and sockets are the parent's.
  bool forked() const { return fork_generation() != generation_; }
  void refuse_if_forked() const {
    if (forked()) [[unlikely]]
      throw_inherited();
  }

  void add(EventSource& source) { sources_.push_back(&source); }
  void remove(EventSource& source) { std::erase(sources_, &source); }
  void watch(int fd, EventSource& source);
  /// Sets whether a descriptor that is watched also reports that it can be written.
  void watch_output(int fd, EventSource& source, bool wanted, bool input_too = true);
  void unwatch(int fd);
  /// Records that a watched socket has moved bytes, so that every progress looks at it for a while:
  /// through its source's `poll` if it is the only such socket, and otherwise through epoll.
  void socket_active(int fd, EventSource& source);
  /// Whether `now()` is at most about a millisecond old, because the service thread is not asleep.
  bool now_is_recent() const { return service_.load(std::memory_order_relaxed) != asleep; }
  SpinPolicy& spin() { return spin_; }
  /// Makes every progress look at all descriptors for a while.
  void expect_descriptors();

 private:
  enum Service : std::uint32_t { running, standing_back, asleep };

  /// The node's lock. Whoever holds it may use the memory reserve.
  class Mutex {
   public:
    void lock() {
      mutex_.lock();
      ++reserve_users;
    }
    bool try_lock() {
      if (!mutex_.try_lock()) return false;
      ++reserve_users;
      return true;
    }
    void unlock() {
      --reserve_users;
      mutex_.unlock();
    }

   private:
    std::mutex mutex_;
  };

  [[noreturn]] static void throw_inherited();
  void refresh() { set_now(clock_.at(real_now_ = Clock::now())); }
  void let_contenders_in();
  bool has_sleepers() const { return sleepers_.load(std::memory_order_relaxed) != 0; }
  void posted();
  void hand_over();
  bool try_drive();
  bool progress();
  bool drive_once();
  void read_descriptors();
  void wake_dozer();
  void wake_sleeper();
  bool doze(const State& state, Deadline deadline);
  bool park(State& state, Deadline deadline);
  void serve();
  void stand_back();
  void sleep();
  void await_events(const Fd& doorbell, Duration timeout) const;

  const unsigned generation_ = fork_generation();
  Mutex mutex_;
  std::atomic<unsigned> contenders_ = 0;   // Threads that wait for the lock.
  std::atomic<unsigned> drivers_ = 0;      // Threads that spin in `wait`.
  std::atomic<unsigned> parked_ = 0;       // Threads asleep in `wait`, except on receives.
  std::atomic<int> sleepers_ = 0;          // See `expect_sleeper`.
  std::atomic<std::uint64_t> drives_ = 0;  // Rises whenever a program's thread drives or posts.
  std::atomic<std::uint64_t> drives_seen_ = 0;
  std::atomic<std::uint32_t> service_ = running;
  std::atomic<bool> stopping_ = false;
  bool dozing_ = false;  // A thread is in `doze`, and has not been woken.

  SpinPolicy spin_;
  RunningClock clock_;
  Deadline real_now_;  // The system's time at `now()`. Waits and spins go by this.
  Deadline last_progress_;
  Deadline last_descriptor_check_;
  Deadline last_socket_activity_;
  Deadline read_descriptors_until_;
  int active_fd_ = -1;
  EventSource* active_socket_ = nullptr;
  bool refused_ = false;  // An event source has refused to be armed since the last event.
  Backoff nap_;           // How long to sleep while it keeps refusing.
  std::vector<EventSource*> sources_;
  Fd epoll_;
  Fd doorbell_;
  Fd dozers_doorbell_;
  std::thread thread_;
  std::thread::id service_id_;
};

}  // namespace farpoint::detail
