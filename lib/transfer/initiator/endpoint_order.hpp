#pragma once

#include <deque>
#include <map>

#include "transfer/initiator/operation.hpp"

namespace farpoint::detail {

Error closed_error(const std::string& peer);

/// The order and the errors of one Endpoint: which operation waits for which, which fail together,
/// and which failures the program has still to be told of. It starts and ends nothing itself.
/// Guarded by the node's lock, except for the first five calls.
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
  /// The same, apart from notifications of its own that are pending.
  bool only_notifies() const { return only_notifies_.load(std::memory_order_acquire); }
  /// Whether `Pipeline::gather` is worth a try.
  bool gathers() const { return gathers_.load(std::memory_order_relaxed); }
  bool closed() const { return closed_.load(std::memory_order_acquire); }

  /// Makes later operations fail, as posting a close does.
  void close() {
    closed_ = true;
    publish_flags();
  }
  /// Appends an operation, and fails it if it is ordered behind a failure.
  void add(Operation& operation, const std::string& peer, const std::optional<Error>& link_failure);
  /// Gives a failed operation's error to the later operations that are ordered behind it.
  void fail_dependents(const Operation& operation);
  /// After a cancel, stops the notification that would vouch for the operation's bytes, and what a
  /// fence has ordered behind it. It leaves alone what is posted later.
  void stop_dependents(const Operation& operation);
  /// Removes an operation that is about to finish, and remembers its failure for the next flush.
  void remove(Operation& operation);

  /// Calls `resume` for each operation whose wait for earlier ones is over: a barrier that can end,
  /// an operation that can start, or a notification that can be sent. Returns false if the budget
  /// has run out first. A nested call does nothing, because the outer one finds the same
  /// operations.
  template <class Resume>
  bool resume_ready(TurnBudget& budget, Resume resume) {
    if (std::exchange(resuming_, true)) return true;
    bool all = true;
    for (Operation* next = nullptr; (next = next_ready()) != nullptr && (all = budget.spend());) {
      pass(*next);
      resume(*next);
    }
    resuming_ = false;
    publish_flags();
    return all;
  }

  /// Whether the operation's notification has no earlier transfer or notification to wait for.
  bool may_notify(const Operation& operation) const { return first_incomplete_ == &operation; }
  bool partly_sent_before(const Operation& operation) const;
  bool needs_node_flush();
  bool ends_in_fence() const {
    return !operations_.empty() && operations_.back()->kind() == Operation::Kind::fence;
  }
  /// Sets `gathers` when the operation has just been added.
  void hint_gathering(const Operation& newest) {
    const Operation* const before = Operations::previous(newest);
    gathers_.store(before != nullptr && before->is_dropped_short_put(), std::memory_order_relaxed);
  }
  Operation* newest() const { return operations_.back(); }
  const Operation& oldest() const { return *operations_.front(); }

  /// When one of its operations last made progress.
  Deadline progressed;
  /// For the Pipeline: its search for late operations has seen one here that was partly sent.
  bool may_be_partly_sent = false;
  /// For the Pipeline: `resume_ready` has left some operations for a later turn.
  bool backlogged = false;

 private:
  using Operations = Operation::EndpointList;

  struct Failure {
    std::shared_ptr<State> state;
    bool reported_for_node = false;  // Node::flush has reported it; Endpoint::flush still will.
  };
  struct Failures {
    const Failure* unobserved(bool for_node);
    void remember(const Operation& operation);

    // These are by number. The first are still pending, and the others have ended.
    std::map<std::uint64_t, const Operation*> pending;
    std::map<std::uint64_t, Failure> ended;
    std::size_t sweep_at = 0;
  };

  /// The numbers of the operations that earlier calls of `visit_later` have covered.
  struct Visited {
    std::uint64_t from = 0;
    std::uint64_t to = 0;
  };

  const Error* failure_before(const Operation& operation, bool link_failed);
  const Failure* unobserved_failure(bool for_node);
  Failures& failures_like(const Operation& failed) {
    return failed.revoked() ? revocations_ : failures_;
  }
  template <class Visit>
  void visit_later(const Operation& operation, Visited& visited, Visit visit);
  Operation* fence_after(const Operation& operation) const;
  void inherit(Operation& later, const Error& error);
  Operation* next_ready();
  void pass(const Operation& ready);
  void publish_flags();

  Operations operations_;
  Operation* first_blocked_ = nullptr;     // Neither this nor any later operation has started.
  Operation* first_incomplete_ = nullptr;  // No notification from here on may be sent yet.
  std::size_t not_notify_ = 0;             // How many of them are of another kind than `notify`.
  std::deque<Operation*> fences_;
  // The operations with a notification, from that of index `first_notifier_` on, or null for those
  // that have ended.
  std::deque<Operation*> notifiers_;
  std::uint64_t first_notifier_ = 0;
  Visited barriers_failed_;
  Visited notifications_failed_;
  Visited fenced_failed_;
  Failures failures_;
  Failures revocations_;       // The owner knows of these, so they stop no notification.
  bool fence_failed_ = false;  // New operations fail until the program has seen the cause.
  bool resuming_ = false;
  std::atomic<bool> unfenced_ = true;
  std::atomic<bool> quiet_ = true;
  std::atomic<bool> only_notifies_ = true;
  std::atomic<bool> gathers_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace farpoint::detail
