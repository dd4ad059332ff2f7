#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace farpoint::detail {

/// The only thread of a node that runs the program's code. It starts when first needed.
class Callbacks {
 public:
  using Task = std::function<void()>;

  explicit Callbacks(std::function<void(Task)> executor);
  Callbacks(const Callbacks&) = delete;
  Callbacks& operator=(const Callbacks&) = delete;
  /// Runs what is queued. It may be called from a task.
  ~Callbacks();

  /// Call before anything can be posted. Throws `resource_limit`.
  void start();
  void post(Task task);

 private:
  // Outlives this object when a task destroys the node.
  struct Queue {
    std::mutex mutex;
    std::condition_variable filled;
    std::deque<Task> tasks;
    std::function<void(Task)> executor;
    bool stopping = false;
  };
  static void run(Queue& queue);

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::thread thread_;
};

}  // namespace farpoint::detail
