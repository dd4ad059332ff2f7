#include "transfer/progress/reactor.hpp"

#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/log.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// Several loopback round trips, so that a busy exchange never sleeps.
constexpr Duration spin_time = 100us;
// Work that a program's thread leaves behind waits one or two of these.
constexpr Duration stand_back_time = 500us;
// Spinning skips the descriptors, which cost a system call, for this long.
constexpr Duration descriptor_interval = 200us;
// A thread that only posts still reads replies and serves peers this often.
constexpr Duration poster_interval = 50us;
constexpr Duration first_nap = 20us;
constexpr Duration last_nap = 5ms;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

timespec to_timespec(Duration duration) {
  return {.tv_sec = duration / 1s, .tv_nsec = (duration % 1s).count()};
}

// std::atomic::wait has no deadline.
void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Duration timeout) {
  const timespec time = to_timespec(timeout);
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, &time);
}

void futex_wake(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

}  // namespace

void log_unreported(const Error& error) {
  log::warn("a dropped request failed, and no flush reported it: {}", error.what());
}

Reactor::Lock::Lock(Reactor& reactor) : reactor_(reactor) {
  if (reactor.mutex_.try_lock()) return;
  ++reactor.contenders_;
  // A driver holds the lock for one pass, which is shorter than a sleep.
  bool locked = false;
  for (int i = 0; i < 100 && !locked; ++i) {
    relax();
    locked = reactor.mutex_.try_lock();
  }
  if (!locked) reactor.mutex_.lock();
  --reactor.contenders_;
}

Reactor::Reactor(std::function<void(Callbacks::Task)> executor)
    : callbacks_(std::move(executor)),
      epoll_(checked_fd(epoll_create1(EPOLL_CLOEXEC), "cannot start a node")),
      doorbell_(checked_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot start a node")) {}

void Reactor::start(std::function<void(const std::function<void()>&)> frame) {
  thread_ =
      start_thread("fp-service", [this, frame = std::move(frame)] { frame([this] { serve(); }); });
}

void Reactor::stop() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(*this);
    stopping_ = true;
    hand_over();
  }
  thread_.join();
  settle();
}

bool Reactor::wait(State& state, Deadline deadline) {
  ++drivers_;
  Deadline last_event = Clock::now();
  for (Deadline now = last_event; !state.done();) {
    bool worked = false;
    if (try_drive()) {
      worked = drive_once();
      now = now_;
      mutex_.unlock();
    } else {
      now = Clock::now();
    }
    if (worked) last_event = now;
    if (now >= deadline || now - last_event > spin_time) break;
    if (!worked) relax();
  }
  --drivers_;
  if (!state.done() && Clock::now() < deadline) return park(state, deadline);
  if (parked_.load(std::memory_order_relaxed) != 0) hand_over();
  return state.done();
}

bool Reactor::park(State& state, Deadline deadline) {
  // A thread may wait for mail for hours; other waiters should not pay for it.
  const unsigned weight = state.consumes ? 0 : 1;
  parked_ += weight;
  hand_over();
  std::uint32_t phase = State::pending;
  state.phase.compare_exchange_strong(phase, State::parked);
  for (Deadline now = Clock::now(); !state.done() && now < deadline; now = Clock::now()) {
    futex_wait(state.phase, State::parked, deadline - now);
  }
  parked_ -= weight;
  return state.done();
}

void Reactor::poll() {
  if (!try_drive()) return;
  wake_sleeper();
  // Not counted as driving, and no chores: the caller may look only now and then, and must not
  // block.
  progress();
  mutex_.unlock();
}

void Reactor::cancel(State& state) {
  const Change change(*this);
  if (state.done()) return;
  state.cancel();
  // If it cannot stop at once, it may still end otherwise, and that must not go unseen.
  if (state.error && state.error->code() == errc::cancelled) state.observed = true;
}

void Reactor::abandon(State& state) {
  if (forked()) return;
  const Change change(*this);
  state.abandon();
}

void Reactor::attach(State* state, std::function<void()> continuation) {
  callbacks_.start();
  if (state == nullptr) {
    callbacks_.post(std::move(continuation));
    return;
  }
  const Lock lock(*this);
  if (state->done()) {
    callbacks_.post(std::move(continuation));
    return;
  }
  state->continuations.push_back(std::move(continuation));
  hand_over();
}

void Reactor::finish(State& state) {
  if (state.phase.exchange(State::finished) == State::parked) futex_wake(state.phase);
  for (auto& continuation : state.continuations) callbacks_.post(std::exchange(continuation, {}));
  state.continuations.clear();
}

void Reactor::fail(State& state, const Error& error) {
  state.error = error;
  finish(state);
}

void Reactor::posted() {
  drives_.store(drives_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (now_ - last_progress_ > poster_interval) {
    progress();
  } else if (hurry_) {
    settle();
  }
  wake_sleeper();
}

void Reactor::hand_over() {
  drives_seen_ = drives_.load();
  const std::uint32_t was = service_.exchange(running);
  if (was == standing_back) futex_wake(service_);
  if (was == asleep) eventfd_write(doorbell_.get(), 1);
}

// Whoever holds the lock may use up what the sleeper armed, or set an earlier timer.
void Reactor::wake_sleeper() {
  if (service_.load(std::memory_order_relaxed) == asleep && service_.exchange(running) == asleep) {
    eventfd_write(doorbell_.get(), 1);
  }
}

void Reactor::defer(Actor& actor) {
  if (!std::exchange(actor.scheduled_, true)) scheduled_.push_back(actor.shared_from_this());
}

void Reactor::set_timer(Actor& actor, Deadline when) {
  if (when >= actor.due_) return;
  actor.due_ = when;
  timers_.emplace(when, actor.weak_from_this());
}

void Reactor::watch(int fd, Source& source) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = &source}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
    throw system_error("cannot watch a descriptor");
}

void Reactor::unwatch(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

bool Reactor::try_drive() {
  return contenders_.load(std::memory_order_relaxed) == 0 && mutex_.try_lock();
}

bool Reactor::drive_once() {
  if (std::this_thread::get_id() != service_id_) {
    drives_.store(drives_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    wake_sleeper();
  }
  const bool worked = progress();
  if (chores_.empty()) return worked;
  Chore* const chore = chores_.front();
  chores_.pop_front();
  mutex_.unlock();
  chore->work();
  mutex_.lock();
  refresh();
  chore->worked();
  settle();
  wake_sleeper();
  return true;
}

bool Reactor::progress() {
  last_progress_ = refresh();
  bool worked = false;
  for (Source* source : sources_) worked |= source->poll();
  if (now_ - last_descriptor_check_ > descriptor_interval) read_descriptors();
  worked |= settle();
  if (!timers_.empty() && timers_.begin()->first <= now_) {
    fire_timers();
    settle();
  }
  chores_waiting_.store(!chores_.empty(), std::memory_order_relaxed);
  return worked;
}

bool Reactor::settle() {
  const bool worked = !scheduled_.empty();
  while (!scheduled_.empty()) {
    settling_.swap(scheduled_);
    for (const auto& actor : settling_) {
      actor->scheduled_ = false;
      actor->settle();
    }
    settling_.clear();
  }
  hurry_ = false;
  return worked;
}

void Reactor::read_descriptors() {
  last_descriptor_check_ = now_;
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    static_cast<Source*>(event.data.ptr)->readable();
  }
}

void Reactor::fire_timers() {
  while (!timers_.empty() && timers_.begin()->first <= now_) {
    const auto timer = timers_.extract(timers_.begin());
    const auto actor = timer.mapped().lock();
    if (!actor || actor->due_ != timer.key()) continue;
    actor->due_ = Deadline::max();
    actor->tick(now_);
  }
}

void Reactor::serve() {
  mutex_.lock();
  service_id_ = std::this_thread::get_id();
  Deadline last_event = Clock::now();
  while (!stopping_) {
    if (drivers_ != 0 || drives_ != drives_seen_) {
      stand_back();
      last_event = Clock::now();
    }
    if (drive_once()) {
      last_event = now_;
      nap_ = {};
    } else if (now_ - last_event > spin_time) {
      sleep();
    }
    mutex_.unlock();
    for (int i = 0; i < 1000 && contenders_.load(std::memory_order_relaxed) != 0; ++i) relax();
    mutex_.lock();
  }
  mutex_.unlock();
}

void Reactor::stand_back() {
  // Announced before the look at the drivers: one that leaves after that look sees it, and hands
  // over.
  service_ = standing_back;
  if (drivers_ == 0 && drives_ == drives_seen_) {
    service_ = running;
    return;
  }
  mutex_.unlock();
  do {
    drives_seen_ = drives_.load();
    futex_wait(service_, standing_back, stand_back_time);
  } while (service_ == standing_back &&
           (drivers_ != 0 || (drives_ != drives_seen_ && !chores_waiting_)));
  service_ = running;
  mutex_.lock();
}

void Reactor::sleep() {
  // A source refuses when it has events, but UCX's shared memory also does for as long as a peer's
  // queue is full. Spinning then would keep that very peer from its core.
  const bool armed = std::ranges::all_of(sources_, &Source::arm);
  Duration timeout = armed ? 1h : std::exchange(nap_, std::clamp(2 * nap_, first_nap, last_nap));
  if (!timers_.empty()) timeout = std::min(timeout, timers_.begin()->first - now_);
  if (timeout > 0s) {
    service_ = asleep;
    mutex_.unlock();
    std::array<pollfd, 2> events{{{doorbell_.get(), POLLIN, 0}, {epoll_.get(), POLLIN, 0}}};
    const timespec time = to_timespec(timeout);
    ppoll(events.data(), events.size(), &time, nullptr);
    service_ = running;
    eventfd_t rings = 0;
    if (events[0].revents != 0) eventfd_read(doorbell_.get(), &rings);
    mutex_.lock();
    last_descriptor_check_ = {};
  }
  std::ranges::for_each(sources_, &Source::disarm);
}

}  // namespace farpoint::detail
