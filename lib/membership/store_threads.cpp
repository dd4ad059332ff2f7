#include "membership/store_threads.hpp"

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

void StoreThreads::spawn(const char* name, std::function<void()> body) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  threads_.remove_if([](Thread& entry) {
    if (entry.finished) entry.thread.join();
    return entry.finished;
  });
  std::list<Thread> added(1);
  Thread& entry = added.front();
  entry.thread =
      start_thread(name, [this, &entry, owner = owner_.lock(), body = std::move(body)]() mutable {
        // Destroy the body before setting `finished`, so that the join cannot block on it.
        run_logged(std::exchange(body, nullptr));
        const std::scoped_lock finishing(mutex_);
        entry.finished = true;
        changed_.notify_all();
      });
  threads_.splice(threads_.end(), added);
}

void StoreThreads::run_callback(const std::function<void()>& callback) {
  std::unique_lock lock(mutex_);
  if (stopped_) return;
  calling_.push_back(std::this_thread::get_id());
  lock.unlock();
  run_logged(callback);
  lock.lock();
  std::erase(calling_, std::this_thread::get_id());
  changed_.notify_all();
}

void StoreThreads::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  changed_.wait(lock, [this] {
    return std::ranges::all_of(calling_, [](auto id) { return id == std::this_thread::get_id(); });
  });
  lock.unlock();
  stop_.request_stop();
}

void StoreThreads::join_until(Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [this] {
    return std::ranges::all_of(threads_, [](const Thread& entry) {
      return entry.finished || entry.thread.get_id() == std::this_thread::get_id();
    });
  });
  for (Thread& entry : threads_) entry.finished ? entry.thread.join() : entry.thread.detach();
}

void TaskQueue::start() {
  const std::scoped_lock lock(mutex_);
  if (!started_) threads_.spawn(name_, [this] { run(); });
  started_ = true;
}

TaskQueue::Timer TaskQueue::post_at(Deadline when, std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  const auto added = tasks_.emplace(Timer(when, ++posted_), std::move(task)).first;
  if (added == tasks_.begin()) changed_.notify_one();
  return added->first;
}

void TaskQueue::post_callback(std::function<void()> callback) {
  post([this, callback = std::move(callback)] { threads_.run_callback(callback); });
}

void TaskQueue::cancel(const Timer& timer) {
  decltype(tasks_)::node_type task;  // It is destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  task = tasks_.extract(timer);
}

void TaskQueue::run() {
  const std::stop_token stop = threads_.stopping();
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

std::stop_token Wakeup::token() {
  const std::scoped_lock lock(mutex_);
  if (source_.stop_requested()) source_ = {};
  return source_.get_token();
}

void Wakeup::wake() {
  const std::scoped_lock lock(mutex_);
  source_.request_stop();
}

}  // namespace farpoint::detail
