#pragma once

#include <set>

#include "topology/thread_places.hpp"
#include "transfer/progress/reactor.hpp"

namespace farpoint::detail {

/// Hands tasks to a Reactor in order, and wakes whichever thread sleeps on its descriptors.
class Relay final : public Actor, private EventSource {
 public:
  /// This and `close` need the reactor's lock.
  explicit Relay(Reactor& reactor);
  /// Runs the tasks that wait. Later ones never run.
  void close();

  /// Any thread may call this.
  void post(Mailbox::Task task);
  /// Runs the tasks that wait. It needs the reactor's lock.
  void run() override;

 private:
  bool poll() override;
  bool arm() override;
  void readable() override;

  Reactor& reactor_;
  Mailbox mailbox_;
  Fd doorbell_;
  std::atomic<bool> armed_ = false;
};

/// A thread that moves the bytes of some of a node's sockets and rails, under a lock of its own. It
/// never takes the node's lock or another thread's. A holder of the node's lock may take this one.
class ProgressThread {
 public:
  /// This and `stop` need the node's lock, unless no other thread uses the node.
  ProgressThread(Reactor& node, topology::ThreadPlace place);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread() { stop(); }
  /// Ends the thread. From then on, tasks run in the call that posts them.
  void stop();

  const topology::ThreadPlace& place() const { return place_; }
  /// Guarded by this thread's lock.
  Reactor& reactor() { return reactor_; }
  EventLoop& node() const { return node_; }

  /// Runs the task under this thread's lock, after those that were posted before it.
  void post(Mailbox::Task task);
  /// Runs the task under the node's lock, after those that were told before it.
  void tell_node(Mailbox::Task task);

  /// Holds the thread's lock, once all that was posted has run. The thread may be in the middle of
  /// a long system call, so this is not for the data path. A holder may take it again.
  class Lock {
   public:
    /// It does nothing if `thread` is null.
    explicit Lock(ProgressThread* thread);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    ProgressThread* thread_;
    const ProgressThread* outer_ = nullptr;
    std::optional<Reactor::Lock> lock_;
  };

  /// The links whose streams it serves. Guarded by the node's lock.
  std::multiset<std::uint64_t> links;

 private:
  Reactor& node_;
  const topology::ThreadPlace place_;
  Reactor reactor_{{}};
  std::shared_ptr<Relay> from_node_ = std::make_shared<Relay>(reactor_);
  std::shared_ptr<Relay> to_node_ = std::make_shared<Relay>(node_);
  bool stopped_ = false;
};

/// A node's progress threads, and the choice of one for a rail or a stream. There are none if the
/// service thread does all the work, and the choice is then null. Guarded by the node's lock.
class ProgressThreads {
 public:
  ProgressThreads(Reactor& node, const std::vector<topology::ThreadPlace>& places);
  void stop();

  ProgressThread* for_rail(const std::string& device, std::uint32_t id);
  /// Spreads the streams of one link over the NIC's threads, and then those of all links.
  ProgressThread* for_stream(const std::string& device, std::uint64_t link);

 private:
  /// Returns the threads that were placed near the NIC, or all if none was.
  std::vector<ProgressThread*> serving(const std::string& device);

  std::deque<ProgressThread> threads_;
};

}  // namespace farpoint::detail
