#pragma once

#include <unistd.h>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/system.hpp"
#include "farpoint/transfer/request.hpp"
#include "transfer/progress/callback_thread.hpp"

namespace farpoint::detail {

/// For a failure that the program can learn of in no other way.
void log_unreported(const Error& error);

/// Something with work to do outside the transports' callbacks, or at a given time.
class Actor : public std::enable_shared_from_this<Actor> {
 public:
  Actor() = default;
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;
  virtual ~Actor() = default;

  virtual void settle() {}
  /// May come early; it sets its next timer itself.
  virtual void tick(Deadline /*now*/) {}

 private:
  friend class Reactor;
  bool scheduled_ = false;
  Deadline due_ = Deadline::max();
};

/// Where events come from.
class Source {
 public:
  /// Called while spinning. True if anything happened.
  virtual bool poll() { return false; }
  /// Asks for its descriptor to wake the service thread. False if there are events already.
  virtual bool arm() { return true; }
  virtual void disarm() {}
  /// Its descriptor can be read.
  virtual void readable() {}

 protected:
  ~Source() = default;
};

/// A slice of copying, done without the lock so that threads copy side by side.
class Chore {
 public:
  virtual void work() noexcept = 0;
  /// Under the lock again.
  virtual void worked() = 0;

 protected:
  ~Chore() = default;
};

/// A node's lock and threads. Whoever waits drives progress, spins briefly, then parks. The service
/// thread stands back while others drive, takes over when they stop, and sleeps when idle.
///
/// All below the Driver calls needs the lock. Sources are added and removed only outside `poll`.
class Reactor final : public Driver {
 public:
  /// Drivers step aside for a thread that wants this.
  class Lock {
   public:
    explicit Lock(Reactor& reactor);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { reactor_.mutex_.unlock(); }

   private:
    Reactor& reactor_;
  };

  /// What a thread does after a change: it may wait for the outcome, or it will not.
  enum class Then { wait, leave };

  /// The lock, for a change that has to be acted on.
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

  explicit Reactor(std::function<void(Callbacks::Task)> executor);
  ~Reactor() { stop(); }

  /// `frame` runs on the service thread, around the service that it is given.
  void start(std::function<void(const std::function<void()>&)> frame);
  void stop();

  bool wait(State& state, Deadline deadline) override;
  void poll() override;
  void cancel(State& state) override;
  void abandon(State& state) override;
  void attach(State* state, std::function<void()> continuation) override;

  /// In a child of `fork` there are no threads, the lock may be held for good, and rings and
  /// sockets are the parent's.
  bool forked() const { return getpid() != pid_; }
  Callbacks& callbacks() { return callbacks_; }

  /// Ends the request, with the error that it holds by now.
  void finish(State& state);
  void fail(State& state, const Error& error);

  /// The time of the latest progress, or of `refresh`.
  Deadline now() const { return now_; }
  Deadline refresh() { return now_ = Clock::now(); }

  void schedule(Actor& actor) {
    defer(actor);
    hurry_ = true;
  }
  /// Like `schedule`, but it may wait for the next progress, so that more work can join it.
  void defer(Actor& actor);
  void set_timer(Actor& actor, Deadline when);
  void add_chore(Chore& chore) {
    chores_.push_back(&chore);
    chores_waiting_.store(true, std::memory_order_relaxed);
  }

  void add(Source& source) { sources_.push_back(&source); }
  void remove(Source& source) { std::erase(sources_, &source); }
  void watch(int fd, Source& source);
  void unwatch(int fd);

 private:
  enum Service : std::uint32_t { running, standing_back, asleep };

  void posted();
  void hand_over();
  bool try_drive();
  bool progress();
  bool drive_once();
  bool settle();
  void read_descriptors();
  void fire_timers();
  void wake_sleeper();
  bool park(State& state, Deadline deadline);
  void serve();
  void stand_back();
  void sleep();

  Callbacks callbacks_;
  std::mutex mutex_;
  std::atomic<unsigned> contenders_ = 0;   // Threads that wait for the lock.
  std::atomic<unsigned> drivers_ = 0;      // Threads that spin in `wait`.
  std::atomic<unsigned> parked_ = 0;       // Threads parked on something with a deadline.
  std::atomic<std::uint64_t> drives_ = 0;  // Rises whenever a program's thread drives or posts.
  std::atomic<std::uint64_t> drives_seen_ = 0;
  std::atomic<bool> chores_waiting_ = false;
  std::atomic<std::uint32_t> service_ = running;
  std::atomic<bool> stopping_ = false;

  Deadline now_ = Clock::now();
  Deadline last_progress_;
  Deadline last_descriptor_check_;
  bool hurry_ = false;
  Duration nap_{};  // How long to sleep when a source next refuses to be armed.
  std::vector<Source*> sources_;
  std::vector<std::shared_ptr<Actor>> scheduled_;
  std::vector<std::shared_ptr<Actor>> settling_;
  std::multimap<Deadline, std::weak_ptr<Actor>> timers_;
  std::deque<Chore*> chores_;

  Fd epoll_;
  Fd doorbell_;
  const pid_t pid_ = getpid();
  std::thread thread_;
  std::thread::id service_id_;
};

}  // namespace farpoint::detail
