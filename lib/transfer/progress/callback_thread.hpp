#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace farpoint::detail {

/// Runs tasks in order, on a thread that starts when first needed. The EventLoop's is the only
/// thread of a node that runs the program's code.
class CallbackThread {
 public:
  using Task = std::function<void()>;
  using Executor = std::function<void(Task)>;

  explicit CallbackThread(Executor executor, const char* name = "fp-callback");
  CallbackThread(const CallbackThread&) = delete;
  CallbackThread& operator=(const CallbackThread&) = delete;
  /// Runs the tasks that are still queued. A task may call this.
  ~CallbackThread();

  /// Must be called before the first `post`. Throws `resource_limit`.
  void start();
  void post(Task task);
  /// From now on the thread ends whenever it has no task, and `post` starts it again.
  void retire();

 private:
  // The queue outlives this object when a task destroys the node.
  struct Queue {
    std::mutex mutex;
    std::condition_variable filled;
    std::deque<Task> tasks;
    Executor executor;
    bool stopping = false;
    bool running = false;
  };
  static void run(Queue& queue);
  void start_locked();

  const char* name_;
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::thread thread_;
};

}  // namespace farpoint::detail
