#pragma once

#include "transfer/initiator/operation.hpp"

namespace farpoint::detail {

Error closed_error(const std::string& peer);

/// The order and the errors of one Endpoint: which operation waits for which, which fail together,
/// and which failures the program has still to be told of. It starts and ends nothing itself.
/// Guarded by the node's lock, except for `unfenced`, `quiet` and `closed`.
class EndpointOrder {
 public:
  EndpointOrder() = default;
  EndpointOrder(const EndpointOrder&) = delete;
  EndpointOrder& operator=(const EndpointOrder&) = delete;
  ~EndpointOrder();

  /// Whether a new transfer would have no fence to wait for.
  bool unfenced() const { return unfenced_.load(std::memory_order_acquire); }
  /// Whether a flush would have nothing to wait for and nothing to report.
  bool quiet() const { return quiet_.load(std::memory_order_acquire); }
  bool closed() const { return closed_.load(std::memory_order_acquire); }

  /// Appends an operation, and fails it if it is ordered behind a failure.
  void add(Operation& operation, const std::string& peer, const std::optional<Error>& link_failure);
  /// Gives a failed operation's error to the later operations that are ordered behind it.
  void fail_dependents(const Operation& operation);
  /// Removes an operation that is about to finish, and remembers its failure for the next flush.
  void remove(Operation& operation);

  /// Calls `resume` for each operation whose wait for earlier ones is over: a barrier that can end,
  /// an operation that can start, or a notification that can be sent. A nested call does nothing,
  /// because the outer one finds the same operations.
  template <class Resume>
  void resume_ready(Resume resume) {
    if (std::exchange(resuming_, true)) return;
    while (Operation* const operation = next_ready()) resume(*operation);
    resuming_ = false;
    publish_flags();
  }

  /// Whether the operation's notification has no earlier transfer or notification to wait for.
  bool may_notify(const Operation& operation) const { return first_incomplete_ == &operation; }
  bool partly_sent_before(const Operation& operation) const;
  bool needs_node_flush() const;
  bool ends_in_fence() const {
    return !operations_.empty() && operations_.back()->kind() == Operation::Kind::fence;
  }
  const Operation& oldest() const { return *operations_.front(); }

  /// When one of its operations last made progress.
  Deadline progressed;

 private:
  using Operations = Operation::EndpointList;

  struct Failure {
    std::uint64_t number;
    std::shared_ptr<State> state;
    bool reported_for_node = false;  // Node::flush has reported it; Endpoint::flush still will.
  };

  const Error* failure_before(const Operation& operation, bool link_failed);
  const Failure* unobserved_failure(bool for_node) const;
  void remember_failure(const Operation& operation);
  Operation* next_ready();
  void publish_flags();

  Operations operations_;
  Operation* first_blocked_ = nullptr;     // Neither this nor any later operation has started.
  Operation* first_incomplete_ = nullptr;  // No notification from here on may be sent yet.
  // The last walk of `fail_dependents` began at the first of these numbers, and ended at the
  // second.
  std::uint64_t failed_from_ = 0;
  std::uint64_t failed_to_ = 0;
  std::vector<Failure> failures_;
  bool fence_failed_ = false;  // New operations fail until the program has seen the cause.
  bool resuming_ = false;
  std::atomic<bool> unfenced_ = true;
  std::atomic<bool> quiet_ = true;
  std::atomic<bool> closed_ = false;
};

}  // namespace farpoint::detail
