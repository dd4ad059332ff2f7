#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace farpoint::detail {

/// The only thread of a node that runs the program's code. It starts when first needed.
class CallbackThread {
 public:
  using Task = std::function<void()>;
  using Executor = std::function<void(Task)>;

  explicit CallbackThread(Executor executor);
  CallbackThread(const CallbackThread&) = delete;
  CallbackThread& operator=(const CallbackThread&) = delete;
  /// Runs the tasks that are still queued. A task may call this.
  ~CallbackThread();

  /// Must be called before the first `post`. Throws `resource_limit`.
  void start();
  void post(Task task);

 private:
  // The queue outlives this object when a task destroys the node.
  struct Queue {
    std::mutex mutex;
    std::condition_variable filled;
    std::deque<Task> tasks;
    Executor executor;
    bool stopping = false;
  };
  static void run(Queue& queue);

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::thread thread_;
};

}  // namespace farpoint::detail
