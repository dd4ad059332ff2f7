#pragma once

#include "transfer/initiator/operation.hpp"

namespace farpoint::detail {

class Link;

Error closed_error(const Link& link);

/// An Endpoint's order and errors: what waits for what, and which failure is reported where.
/// Guarded by the node's lock, but for the three questions that the mapped path asks.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  explicit Scope(std::shared_ptr<Link> link) : link_(std::move(link)) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  Link& link() const { return *link_; }
  /// A new transfer has no fence to wait for.
  bool unfenced() const { return unfenced_.load(std::memory_order_acquire); }
  /// A flush would have nothing to wait for and nothing to report.
  bool quiet() const { return quiet_.load(std::memory_order_acquire); }
  bool closed() const { return closed_.load(std::memory_order_acquire); }

  /// Takes an operation, which may hold an error already.
  void post(Operation& operation, std::shared_ptr<State> owner);
  /// Call when an operation has got its error: what depends on it gets that too.
  void doom_after(const Operation& operation);
  /// Publishes the outcome of an operation that nothing holds any more.
  void end(Operation& operation);
  /// Starts and ends whatever waits for nothing.
  void advance();

  /// Whether a flush posted after `operation` waits for something that has been sent.
  bool has_sent_before(const Operation& operation) const;
  bool needs_node_flush() const;
  bool ends_in_fence() const {
    return !operations_.empty() && operations_.back()->kind == Operation::Kind::fence;
  }
  const Operation* oldest() const { return operations_.front(); }
  Deadline progressed;

 private:
  using Operations = List<Operation, &Operation::in_scope>;

  struct Failure {
    std::uint64_t number;
    std::shared_ptr<State> state;
    bool reported_for_node = false;
  };

  std::optional<Error> inherited_error(const Operation& operation);
  const Failure* unobserved_failure(bool for_node) const;
  void remember_failure(const Operation& operation);
  /// `advance`, for a caller that keeps this alive.
  void take_steps();
  bool step();
  void publish_flags();

  std::shared_ptr<Link> link_;
  Operations operations_;
  Operation* first_held_ = nullptr;  // The first fence, or what follows one that has just ended.
  Operation* first_unsettled_ = nullptr;  // No notification after it may go yet.
  std::uint64_t posted_ = 0;
  std::uint64_t doomed_from_ = 0;  // What depends on this operation, up to `doomed_to_`, is doomed.
  std::uint64_t doomed_to_ = 0;
  std::vector<Failure> failures_;
  bool poisoned_ = false;  // A fence has a failure before it.
  bool advancing_ = false;
  std::atomic<bool> unfenced_ = true;
  std::atomic<bool> quiet_ = true;
  std::atomic<bool> closed_ = false;
};

}  // namespace farpoint::detail
