#include "node/completions.hpp"

#include "transfer/progress/event_loop.hpp"

namespace farpoint::detail {

Completion Completions::complete(Queued& queued) {
  Completion done;
  done.id = queued.id;
  done.request_ = std::move(queued.request);
  if (!queued.state) {
    done.report = queued.in_call.report();
    return done;
  }
  State& state = *queued.state;
  done.report = state.report;
  done.error = state.error;
  if (state.abandoned && !done.error)
    done.error = Error(errc::cancelled, "the receive was dropped before its result was read");
  if (done.error) done.status = done.error->code();
  if (done.error || queued.is_message) state.observed = true;
  if (queued.is_message) state.buffer_returned = true;
  return done;
}

void Completions::add(Queued queued) {
  std::unique_lock lock(mutex_);
  if (!queued.state || queued.state->done()) {
    ended_.push_back(std::move(queued));
    publish();
    return;
  }
  // Another thread may take the completion, and destroy the entry, before `watch` has returned.
  const auto driver = queued.driver;
  const auto state = queued.state;
  const auto entry = pending_.emplace(queued.id, std::move(queued));
  publish();
  lock.unlock();
  try {
    driver->watch(*state, [self = shared_from_this(), entry] { self->ended(entry); });
  } catch (...) {
    lock.lock();
    const auto refused = pending_.extract(entry);
    publish();
    lock.unlock();
    throw;
  }
}

void Completions::ended(const Pending::iterator& entry) {
  const std::scoped_lock lock(mutex_);
  if (dropped_) return;
  ended_.push_back(std::move(entry->second));
  pending_.erase(entry);
  publish();
}

void Completions::publish() {
  ready_.set(!ended_.empty());
  if (!ended_.empty() || exhausted()) {
    for (State* waiter : waiters_) wake(*waiter);
    waiters_.clear();
  }
  const bool expected = ready_.is_open() && !pending_.empty();
  if (std::exchange(sleeper_expected_, expected) != expected) expect_sleeper_(expected);
}

std::vector<Completion> Completions::take(std::size_t most) {
  std::vector<Queued> taken;
  std::vector<Completion> completions;
  {
    const std::scoped_lock lock(mutex_);
    const std::size_t count = std::min(most, ended_.size());
    // Allocate first, so that a failure loses no completion.
    taken.reserve(count);
    completions.reserve(count);
    for (; taken.size() < count; ended_.pop_front()) taken.push_back(std::move(ended_.front()));
    publish();
  }
  for (Queued& queued : taken) completions.push_back(complete(queued));
  return completions;
}

void Completions::wait(Driver& driver, Deadline deadline) {
  State some;
  std::unique_lock lock(mutex_);
  if (exhausted()) throw node_closed_error();
  if (!ended_.empty()) return;
  waiters_.push_back(&some);
  lock.unlock();
  driver.wait(some, deadline);
  lock.lock();
  std::erase(waiters_, &some);
}

std::size_t Completions::cancel(std::uint64_t id) {
  std::vector<Queued> chosen;
  {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = pending_.equal_range(id); entry != end; ++entry)
      chosen.push_back({id, entry->second.driver, entry->second.state});
  }
  for (const Queued& queued : chosen) queued.driver->cancel(*queued.state);
  return chosen.size();
}

std::size_t Completions::size() {
  const std::scoped_lock lock(mutex_);
  return pending_.size() + ended_.size();
}

int Completions::fd() {
  const std::scoped_lock lock(mutex_);
  const int fd = ready_.get();
  publish();
  return fd;
}

void Completions::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  publish();
}

void Completions::drop() {
  Pending pending;
  std::deque<Queued> ended;
  const std::scoped_lock lock(mutex_);
  dropped_ = true;
  pending.swap(pending_);
  ended.swap(ended_);
  ready_ = {};
  publish();
}

}  // namespace farpoint::detail
