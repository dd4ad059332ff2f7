#include "transfer/progress/callback_thread.hpp"

#include "base/log.hpp"
#include "base/memory_reserve.hpp"
#include "base/system.hpp"

namespace farpoint::detail {
namespace {

template <class Body>
void guarded(const Body& body) {
  // The program's own allocations must not use up the reserve.
  const unsigned users = std::exchange(reserve_users, 0);
  try {
    body();
  } catch (const std::exception& error) {
    log::warn("a continuation or the executor threw: {}", error.what());
  } catch (...) {
    log::warn("a continuation or the executor threw");
  }
  reserve_users = users;
}

}  // namespace

CallbackThread::CallbackThread(Executor executor, const char* name) : name_(name) {
  queue_->executor = std::move(executor);
}

CallbackThread::~CallbackThread() {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->stopping = true;
  }
  queue_->filled.notify_one();
  if (!thread_.joinable()) return;
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void CallbackThread::start() {
  const std::lock_guard lock(queue_->mutex);
  if (!queue_->stopping || !queue_->tasks.empty()) start_locked();
}

void CallbackThread::start_locked() {
  if (queue_->running) return;
  if (thread_.joinable()) thread_.join();
  thread_ = start_thread(name_, [queue = queue_] { run(*queue); });
  queue_->running = true;
}

void CallbackThread::retire() {
  const std::lock_guard lock(queue_->mutex);
  queue_->stopping = true;
  queue_->filled.notify_one();
}

void CallbackThread::post(Task task) {
  // Notify under the lock: once it is released, the task may destroy the node and this object.
  const std::lock_guard lock(queue_->mutex);
  if (queue_->stopping) start_locked();
  queue_->tasks.push_back(std::move(task));
  queue_->filled.notify_one();
}

void CallbackThread::run(Queue& queue) {
  for (;;) {
    Task task;
    {
      std::unique_lock lock(queue.mutex);
      queue.filled.wait(lock, [&] { return queue.stopping || !queue.tasks.empty(); });
      queue.running = !queue.tasks.empty();
      if (!queue.running) return;
      task = std::move(queue.tasks.front());
      queue.tasks.pop_front();
    }
    if (queue.executor) {
      guarded([&] { queue.executor([task = std::move(task)] { guarded(task); }); });
    } else {
      guarded(task);
    }
  }
}

}  // namespace farpoint::detail
