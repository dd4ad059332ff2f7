#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "farpoint/node/queue.hpp"
#include "transfer/progress/ready_fd.hpp"

namespace farpoint::detail {

/// The requests of one Queue. It has a lock of its own, which the thread that ends a request takes
/// under the node's. So it calls no Driver and destroys no request while it holds that lock.
class Completions : public std::enable_shared_from_this<Completions> {
 public:
  /// `expect_sleeper` is told when the program begins and ceases to depend on the descriptor. It
  /// must take no lock, and is not called after `drop`.
  explicit Completions(std::function<void(bool)> expect_sleeper)
      : expect_sleeper_(std::move(expect_sleeper)) {}

  void add(Queued queued);
  /// Takes up to `most` of those that have ended.
  std::vector<Completion> take(std::size_t most);
  /// Returns once some have ended or the deadline has passed, and drives `driver` meanwhile. Throws
  /// `closed` if none can come.
  void wait(Driver& driver, Deadline deadline);
  std::size_t cancel(std::uint64_t id);
  std::size_t size();
  int fd();

  /// The node has closed, which wakes the threads that wait for nothing.
  void close();
  /// The program's last handle is gone. The requests that are pending keep only an empty shell.
  void drop();

 private:
  using Pending = std::multimap<std::uint64_t, Queued>;

  /// The program now learns the outcome, as it would from `Request::status`.
  static Completion complete(Queued& queued);
  void ended(const Pending::iterator& entry);
  bool exhausted() const { return closed_ && pending_.empty() && ended_.empty(); }
  void publish();

  const std::function<void(bool)> expect_sleeper_;
  std::mutex mutex_;
  Pending pending_;
  std::deque<Queued> ended_;
  std::vector<State*> waiters_;
  ReadyFd ready_;
  bool sleeper_expected_ = false;
  bool closed_ = false;
  bool dropped_ = false;
};

}  // namespace farpoint::detail
