#pragma once

#include <unistd.h>

#include <mutex>
#include <thread>

#include "base/backoff.hpp"
#include "base/system.hpp"
#include "transfer/progress/event_loop.hpp"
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
      if (then_ == Then::leave) reactor_.hand_over();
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

  /// Whether this is a child of `fork`, where the node has no threads, its lock may be held for
  /// ever, and its rings and sockets are the parent's.
  bool forked() const { return getpid() != pid_; }

  void add(EventSource& source) { sources_.push_back(&source); }
  void remove(EventSource& source) { std::erase(sources_, &source); }
  void watch(int fd, EventSource& source);
  /// Sets whether a descriptor that is watched also reports that it can be written.
  void watch_output(int fd, EventSource& source, bool wanted);
  void unwatch(int fd);
  /// Records that a watched socket has moved bytes, so that every progress looks at it for a while:
  /// through its source's `poll` if it is the only such socket, and otherwise through epoll.
  void socket_active(int fd, EventSource& source);
  SpinPolicy& spin() { return spin_; }
  /// Makes every progress look at all descriptors for a while.
  void expect_descriptors();
  /// Runs the actor at the next progress, after the thread has had a chance to return to the
  /// program.
  void postpone(Actor& actor) { postponed_.push_back(actor.weak_from_this()); }

 private:
  enum Service : std::uint32_t { running, standing_back, asleep };

  void refresh() { set_now(Clock::now()); }
  void posted();
  void hand_over();
  bool try_drive();
  bool progress();
  bool drive_once();
  void read_descriptors();
  void wake_sleeper();
  bool park(State& state, Deadline deadline);
  void serve();
  void stand_back();
  void sleep();

  std::mutex mutex_;
  std::atomic<unsigned> contenders_ = 0;   // Threads that wait for the lock.
  std::atomic<unsigned> drivers_ = 0;      // Threads that spin in `wait`.
  std::atomic<unsigned> parked_ = 0;       // Threads asleep in `wait`, except on receives.
  std::atomic<std::uint64_t> drives_ = 0;  // Rises whenever a program's thread drives or posts.
  std::atomic<std::uint64_t> drives_seen_ = 0;
  std::atomic<std::uint32_t> service_ = running;
  std::atomic<bool> stopping_ = false;

  SpinPolicy spin_;
  Deadline last_progress_;
  Deadline last_descriptor_check_;
  Deadline last_socket_activity_;
  Deadline read_descriptors_until_;
  int active_fd_ = -1;
  EventSource* active_socket_ = nullptr;
  std::vector<std::weak_ptr<Actor>> postponed_;
  bool refused_ = false;  // An event source has refused to be armed since the last event.
  Backoff nap_;           // How long to sleep while it keeps refusing.
  std::vector<EventSource*> sources_;
  Fd epoll_;
  Fd doorbell_;
  const pid_t pid_ = getpid();
  std::thread thread_;
  std::thread::id service_id_;
};

}  // namespace farpoint::detail
