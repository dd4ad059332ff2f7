#include "transfer/progress/reactor.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

#include "transfer/progress/futex.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// The service thread takes over at most twice this long after the program stops driving progress.
constexpr Duration stand_back_time = 500us;
// Polling the descriptors costs a system call, so a spinning thread does it only this often.
constexpr Duration descriptor_interval = 200us;
// A socket that has moved bytes is looked at on every turn for this long.
constexpr Duration socket_active_time = 2ms;
// A thread that only posts still reads replies and serves peers this often.
constexpr Duration poster_interval = 50us;
// A waiting thread that may not spin sleeps on the descriptors itself for this long, and then
// parks.
constexpr Duration doze_time = 1ms;

Fd make_doorbell() {
  return checked_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot start a node");
}

}  // namespace

Reactor::Lock::Lock(Reactor& reactor) : reactor_(reactor) {
  if (reactor.mutex_.try_lock()) return;
  ++reactor.contenders_;
  // Spin first: a thread that drives progress holds the lock for less time than a sleep takes.
  bool locked = false;
  for (int i = 0; i < 100 && !locked; ++i) {
    relax();
    locked = reactor.mutex_.try_lock();
  }
  if (!locked) reactor.mutex_.lock();
  --reactor.contenders_;
}

Reactor::Reactor(CallbackThread::Executor executor)
    : EventLoop(std::move(executor)),
      nap_(20us, 5ms),
      epoll_(checked_fd(epoll_create1(EPOLL_CLOEXEC), "cannot start a node")),
      doorbell_(make_doorbell()),
      dozers_doorbell_(make_doorbell()) {
  mailbox()->set_waker([this] { hand_over(); });
  refresh();
}

void Reactor::start(std::function<void(const std::function<void()>&)> wrapper) {
  thread_ = start_thread("fp-service",
                         [this, wrapper = std::move(wrapper)] { wrapper([this] { serve(); }); });
}

void Reactor::stop() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(*this);
    stopping_ = true;
    hand_over();
  }
  thread_.join();
  mailbox()->close();
  const Lock lock(*this);
  run_actors();
}

void Reactor::throw_inherited() { throw inherited_error("node"); }

bool Reactor::wait(State& state, Deadline deadline) {
  refuse_if_forked();
  ++drivers_;
  Deadline last_event = Clock::now();
  bool dozed = false;
  for (Deadline now = last_event; !state.done();) {
    bool worked = false;
    if (try_drive()) {
      worked = drive_once();
      now = real_now_;
      mutex_.unlock();
    } else {
      now = Clock::now();
    }
    if (now >= deadline) break;
    if (worked) {
      last_event = now;
      dozed = false;
    } else if (!spin_.over(now, last_event)) {
      spin_.pause(now, last_event);
    } else if (!spin_.crowded(now) || std::exchange(dozed, true) || !doze(state, deadline)) {
      break;
    }
  }
  --drivers_;
  if (!state.done() && Clock::now() < deadline) return park(state, deadline);
  if (parked_.load(std::memory_order_relaxed) != 0 || has_sleepers()) hand_over();
  return state.done();
}

/// Parking would cost each answer two more switches between threads, so the only thread that waits
/// sleeps on the descriptors itself. Returns false if it cannot.
bool Reactor::doze(const State& state, Deadline deadline) {
  if (drivers_ != 1 || !try_drive()) return false;
  const std::unique_lock lock(mutex_, std::adopt_lock);
  if (state.done() || has_postponed() || has_scheduled() || copies_waiting()) return true;
  const Duration time = std::min({doze_time, deadline - real_now_, next_timer() - now()});
  if (time > 0s && std::ranges::all_of(sources_, &EventSource::arm)) {
    dozing_ = true;
    mutex_.unlock();
    await_events(dozers_doorbell_, time);
    mutex_.lock();
    dozing_ = false;
    last_descriptor_check_ = {};
  }
  std::ranges::for_each(sources_, &EventSource::disarm);
  // The service thread may have armed them too.
  wake_sleeper();
  return true;
}

bool Reactor::park(State& state, Deadline deadline) {
  // A receive may wait for hours, so it is not counted: each `wait` would wake the service thread.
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
  refuse_if_forked();
  if (!try_drive()) return;
  wake_sleeper();
  // The caller may poll only now and then, so this does not count as driving. It must not block,
  // so it makes no unlocked copies.
  progress();
  mutex_.unlock();
}

void Reactor::cancel(State& state) {
  refuse_if_forked();
  const Change change(*this);
  cancel_request(state);
}

void Reactor::abandon(State& state) {
  if (forked()) return;
  state.abandoned = true;
  if (!state.done()) {
    const Change change(*this);
    if (!state.done()) return state.abandon();
  }
  state.rescue();
  const Change change(*this);
  state.abandon();
}

void Reactor::attach(State* state, std::function<void()> continuation) {
  refuse_if_forked();
  callbacks().start();
  if (state == nullptr) {
    callbacks().post(std::move(continuation));
    return;
  }
  const Lock lock(*this);
  if (state->done()) {
    callbacks().post(std::move(continuation));
    return;
  }
  state->continuations.push_back(std::move(continuation));
  hand_over();
}

void Reactor::watch(State& state, std::function<void()> ended) {
  refuse_if_forked();
  const Lock lock(*this);
  state.done() ? ended() : state.watchers.push_back(std::move(ended));
}

void Reactor::expect_sleeper(bool expected) {
  sleepers_ += expected ? 1 : -1;
  if (expected) hand_over();
}

void Reactor::posted() {
  drives_.store(drives_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (now() - last_progress_ > poster_interval) {
    progress();
  } else if (urgent()) {
    run_actors();
  }
  wake_sleeper();
}

void Reactor::hand_over() {
  drives_seen_ = drives_.load();
  const std::uint32_t was = service_.exchange(running);
  if (was == standing_back) futex_wake(service_);
  if (was == asleep) eventfd_write(doorbell_.get(), 1);
}

void Reactor::wake_dozer() {
  if (std::exchange(dozing_, false)) eventfd_write(dozers_doorbell_.get(), 1);
}

// A thread that holds the lock may consume the event that the sleeping service thread waits for, or
// set an earlier timer, so the service thread has to look again.
void Reactor::wake_sleeper() {
  wake_dozer();
  if (service_.load(std::memory_order_relaxed) == asleep && service_.exchange(running) == asleep) {
    eventfd_write(doorbell_.get(), 1);
  }
}

void Reactor::watch(int fd, EventSource& source) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = &source}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
    throw system_error("cannot watch a descriptor");
}

void Reactor::watch_output(int fd, EventSource& source, bool wanted, bool input_too) {
  epoll_event event{.events = (wanted ? EPOLLOUT : 0U) | (input_too ? EPOLLIN : 0U),
                    .data = {.ptr = &source}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Reactor::unwatch(int fd) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  if (fd == active_fd_) active_socket_ = nullptr;
}

// Asking epoll adds a tenth to a round trip, since both CPUs then write to its list of events.
void Reactor::socket_active(int fd, EventSource& source) {
  if (&source != active_socket_ && now() - last_socket_activity_ < socket_active_time)
    expect_descriptors();
  active_fd_ = fd;
  active_socket_ = &source;
  last_socket_activity_ = now();
}

void Reactor::expect_descriptors() { read_descriptors_until_ = now() + socket_active_time; }

bool Reactor::try_drive() {
  return contenders_.load(std::memory_order_relaxed) == 0 && mutex_.try_lock();
}

bool Reactor::drive_once() {
  wake_dozer();
  if (std::this_thread::get_id() != service_id_) {
    drives_.store(drives_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    wake_sleeper();
  }
  const bool worked = progress();
  UnlockedCopy* const copy = take_copy();
  if (copy == nullptr) return worked;
  mutex_.unlock();
  const bool succeeded = copy->copy();
  mutex_.lock();
  refresh();
  copy->copied(succeeded);
  run_actors();
  wake_sleeper();
  return true;
}

bool Reactor::progress() {
  refresh();
  last_progress_ = now();
  begin_turn();
  bool worked = false;
  for (EventSource* source : sources_) worked |= source->poll();
  if (now() < read_descriptors_until_ || now() - last_descriptor_check_ > descriptor_interval) {
    read_descriptors();
  } else if (active_socket_ != nullptr && now() - last_socket_activity_ < socket_active_time) {
    active_socket_->poll();
  }
  return run() || worked || last_socket_activity_ == now();
}

void Reactor::read_descriptors() {
  last_descriptor_check_ = now();
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    static_cast<EventSource*>(event.data.ptr)->readable();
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
    bool spinning = false;
    if (drive_once()) {
      last_event = real_now_;
      nap_.reset();
      refused_ = false;
    } else if (spin_.over(real_now_, last_event) && !has_postponed() && !stopping_) {
      // `stop` may have come while this thread stood back, and will not wake it again.
      sleep();
    } else {
      spinning = true;
    }
    const Deadline polled = real_now_;
    mutex_.unlock();
    if (spinning) spin_.pause(polled, last_event);
    let_contenders_in();
    mutex_.lock();
  }
  mutex_.unlock();
}

// The mutex is not fair, and a thread that sleeps on it needs time and a CPU to wake up.
void Reactor::let_contenders_in() {
  for (int i = 0; i < 400 && contenders_.load(std::memory_order_relaxed) != 0; ++i)
    i < 200 ? relax() : std::this_thread::yield();
}

void Reactor::stand_back() {
  // Set the state before checking for drivers, so that a driver that leaves later sees it and wakes
  // this thread.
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
           (drivers_ != 0 || (drives_ != drives_seen_ && !copies_waiting())));
  service_ = running;
  mutex_.lock();
}

void Reactor::await_events(const Fd& doorbell, Duration timeout) const {
  std::array<pollfd, 2> events{{{doorbell.get(), POLLIN, 0}, {epoll_.get(), POLLIN, 0}}};
  const timespec time = to_timespec(timeout);
  ppoll(events.data(), events.size(), &time, nullptr);
  eventfd_t rings = 0;
  if (events[0].revents != 0) eventfd_read(doorbell.get(), &rings);
}

void Reactor::sleep() {
  // A source refuses to be armed when it has events, so poll again at once. But UCX's shared memory
  // keeps refusing while a peer's queue is full, and spinning would take that peer's core.
  Duration timeout = 1h;
  if (!std::ranges::all_of(sources_, &EventSource::arm))
    timeout = std::exchange(refused_, true) ? nap_.next() : 0s;
  timeout = std::min(timeout, next_timer() - now());
  if (timeout > 0s) {
    timeout = clock_.begin_sleep(timeout);
    service_ = asleep;
    mutex_.unlock();
    if (!mailbox()->pending()) await_events(doorbell_, timeout);
    service_ = running;
    mutex_.lock();
    last_descriptor_check_ = {};
  }
  std::ranges::for_each(sources_, &EventSource::disarm);
}

}  // namespace farpoint::detail
