#include "transfer/progress/callback_thread.hpp"

#include "base/log.hpp"
#include "base/system.hpp"

namespace farpoint::detail {
namespace {

template <class Body>
void guarded(const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    log::warn("a continuation or the executor threw: {}", error.what());
  } catch (...) {
    log::warn("a continuation or the executor threw");
  }
}

}  // namespace

CallbackThread::CallbackThread(Executor executor) { queue_->executor = std::move(executor); }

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
  if (!thread_.joinable()) thread_ = start_thread("fp-callback", [queue = queue_] { run(*queue); });
}

void CallbackThread::post(Task task) {
  // Notify under the lock: once it is released, the task may destroy the node and this object.
  const std::lock_guard lock(queue_->mutex);
  queue_->tasks.push_back(std::move(task));
  queue_->filled.notify_one();
}

void CallbackThread::run(Queue& queue) {
  for (;;) {
    Task task;
    {
      std::unique_lock lock(queue.mutex);
      queue.filled.wait(lock, [&] { return queue.stopping || !queue.tasks.empty(); });
      if (queue.tasks.empty()) return;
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
