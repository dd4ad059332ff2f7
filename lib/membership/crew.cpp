#include "membership/crew.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/system.hpp"

namespace farpoint::detail {
namespace {

void run_logged(const std::function<void()>& task) {
  try {
    task();
  } catch (const std::exception& error) {
    log::warn("a task of the directory failed: {}", error.what());
  }
}

}  // namespace

void Crew::spawn(const char* name, std::function<void()> body) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  hands_.remove_if([](Hand& hand) {
    if (hand.finished) hand.thread.join();
    return hand.finished;
  });
  std::list<Hand> added(1);
  Hand& hand = added.front();
  hand.thread =
      start_thread(name, [this, &hand, owner = owner_.lock(), body = std::move(body)]() mutable {
        // What the body holds goes first, so that joining a finished thread waits for nothing.
        run_logged(std::exchange(body, nullptr));
        const std::scoped_lock finishing(mutex_);
        hand.finished = true;
        changed_.notify_all();
      });
  hands_.splice(hands_.end(), added);
}

void Crew::call(const std::function<void()>& callback) {
  std::unique_lock lock(mutex_);
  if (stopped_) return;
  calling_.push_back(std::this_thread::get_id());
  lock.unlock();
  run_logged(callback);
  lock.lock();
  std::erase(calling_, std::this_thread::get_id());
  changed_.notify_all();
}

void Crew::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  changed_.wait(lock, [this] {
    return std::ranges::all_of(calling_, [](auto id) { return id == std::this_thread::get_id(); });
  });
  lock.unlock();
  stop_.request_stop();
}

void Crew::dismiss(Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [this] {
    return std::ranges::all_of(hands_, [](const Hand& hand) {
      return hand.finished || hand.thread.get_id() == std::this_thread::get_id();
    });
  });
  for (Hand& hand : hands_) hand.finished ? hand.thread.join() : hand.thread.detach();
}

Strand::Timer Strand::post_at(Deadline when, std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (!started_) crew_.spawn(name_, [this] { run(); });
  started_ = true;
  const auto added = tasks_.emplace(Timer(when, ++posted_), std::move(task)).first;
  if (added == tasks_.begin()) changed_.notify_one();
  return added->first;
}

void Strand::post_call(std::function<void()> callback) {
  post([this, callback = std::move(callback)] { crew_.call(callback); });
}

void Strand::cancel(const Timer& timer) {
  std::unique_lock lock(mutex_);
  const auto task = tasks_.extract(timer);
  lock.unlock();
}

void Strand::run() {
  const std::stop_token stop = crew_.stopping();
  std::unique_lock lock(mutex_);
  const auto next = [this] {
    return tasks_.empty() ? Deadline::max() : tasks_.begin()->first.first;
  };
  while (!stop.stop_requested()) {
    if (const Deadline due = next(); due > Clock::now()) {
      changed_.wait_until(lock, stop, due, [&] { return next() < due; });
      continue;
    }
    auto task = std::move(tasks_.extract(tasks_.begin()).mapped());
    lock.unlock();
    run_logged(std::exchange(task, nullptr));
    lock.lock();
  }
}

std::stop_token Nudge::arm() {
  const std::scoped_lock lock(mutex_);
  if (source_.stop_requested()) source_ = {};
  return source_.get_token();
}

void Nudge::ring() {
  const std::scoped_lock lock(mutex_);
  source_.request_stop();
}

void sleep_for(Duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
}

}  // namespace farpoint::detail
