#include "transfer/initiator/endpoint_order.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::detail {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

Error closed_error(const std::string& peer) {
  return make_error(errc::closed, "this endpoint to {} was closed; connect again", quote(peer));
}

EndpointOrder::~EndpointOrder() {
  FARPOINT_ASSERT(operations_.empty());
  // A request keeps its Endpoint alive, so nobody can observe these failures any more.
  if (const Failure* failure = unobserved_failure(true)) log_unreported(*failure->state->error);
}

void EndpointOrder::add(Operation& operation, const std::string& peer,
                        const std::optional<Error>& link_failure) {
  // What was acknowledged has arrived, so these two succeed even after the peer has left.
  const bool final = operation.kind() == Kind::close || operation.kind() == Kind::node_flush;
  if (closed() && !final) operation.fail(closed_error(peer));
  if (!operation.error()) {
    if (const Error* earlier = failure_before(operation, link_failure.has_value()))
      operation.fail(*earlier);
    if (link_failure && !final) operation.fail(*link_failure);
  }
  if (operation.kind() == Kind::close) closed_ = true;
  if (operation.kind() == Kind::fence && operation.error()) fence_failed_ = true;

  operations_.push_back(operation);
  if (first_incomplete_ == nullptr) first_incomplete_ = &operation;
  if (first_blocked_ == nullptr) first_blocked_ = &operation;
}

/// Returns the earlier failure that a new operation inherits, or null.
const Error* EndpointOrder::failure_before(const Operation& operation, bool link_failed) {
  if (!operation.is_barrier() && !operation.notifies() && !fence_failed_) return nullptr;
  // An operation that has failed and has not finished yet counts too. A part of Node::flush
  // has no failure of its own to pass on.
  if (failed_to_ != 0 || link_failed) {
    for (const Operation& earlier : operations_) {
      if (earlier.error() && earlier.kind() != Kind::node_flush) return &*earlier.error();
    }
    failed_to_ = 0;
  }
  const bool for_node = operation.kind() == Kind::node_flush;
  if (const Failure* failure = unobserved_failure(for_node)) return &*failure->state->error;
  if (!for_node) fence_failed_ = false;
  return nullptr;
}

const EndpointOrder::Failure* EndpointOrder::unobserved_failure(bool for_node) const {
  const auto found = std::ranges::find_if(failures_, [&](const Failure& failure) {
    return !failure.state->observed && !(for_node && failure.reported_for_node);
  });
  return found == failures_.end() ? nullptr : &*found;
}

void EndpointOrder::fail_dependents(const Operation& operation) {
  if (operation.is_barrier()) return;
  // When many operations fail in a row, the walk for the first has covered the rest.
  const std::uint64_t last = operations_.back()->number();
  if (failed_to_ >= last && failed_from_ < operation.number()) return;
  failed_from_ = operation.is_transfer() ? operation.number() : UINT64_MAX;
  failed_to_ = last;
  bool fenced = false;
  for (Operation* later = Operations::next(operation); later != nullptr;
       later = Operations::next(*later)) {
    fenced |= later->kind() == Kind::fence;
    // A notification reaches the Outbox only after the transfers that it depends on are complete.
    const bool unsent =
        later->notifies() && !later->notified() && later->stage() < Stage::awaiting_credit;
    if (fenced || later->is_barrier() || (unsent && operation.is_transfer()))
      later->fail(*operation.error());
  }
  fence_failed_ |= fenced;
}

void EndpointOrder::remove(Operation& operation) {
  if (first_blocked_ == &operation) first_blocked_ = Operations::next(operation);
  if (first_incomplete_ == &operation) first_incomplete_ = Operations::next(operation);
  const bool was_oldest = operations_.front() == &operation;
  FARPOINT_ASSERT(was_oldest || !operation.is_barrier() || operation.error());
  operations_.remove(operation);

  const auto earlier = [&](const Failure& failure) { return failure.number < operation.number(); };
  if (operation.kind() == Kind::node_flush) {
    for (Failure& failure : failures_) failure.reported_for_node |= earlier(failure);
  } else if (operation.kind() != Kind::fence) {
    // A flush takes over the earlier failures. If nobody looks at it, the next flush reports it.
    if (operation.is_barrier() && was_oldest) std::erase_if(failures_, earlier);
    if (operation.error()) remember_failure(operation);
  }
  publish_flags();
}

void EndpointOrder::remember_failure(const Operation& operation) {
  if (failures_.size() == failures_.capacity()) {
    // Of the failures whose requests were dropped, one is enough to fail the next flush.
    std::array<bool, 2> kept{};
    std::erase_if(failures_, [&](const Failure& failure) {
      const bool dropped = failure.state.use_count() == 1;
      return failure.state->observed ||
             (dropped && std::exchange(kept[failure.reported_for_node ? 1 : 0], true));
    });
    failures_.reserve(2 * failures_.size());
  }
  failures_.push_back({operation.number(), operation.self()});
}

Operation* EndpointOrder::next_ready() {
  if (Operation* const first = operations_.front(); first == nullptr || first->is_barrier())
    return first;
  while (first_blocked_ != nullptr && first_blocked_->kind() != Kind::fence) {
    Operation* const next = std::exchange(first_blocked_, Operations::next(*first_blocked_));
    if (!next->is_barrier()) return next;
  }
  while (first_incomplete_ != nullptr && first_incomplete_ != first_blocked_ &&
         !(first_incomplete_->is_transfer() && first_incomplete_->moves_blocks())) {
    Operation* const next = std::exchange(first_incomplete_, Operations::next(*first_incomplete_));
    if (next->stage() == Stage::awaiting_earlier) return next;
  }
  return nullptr;
}

void EndpointOrder::publish_flags() {
  if (!failures_.empty() && unobserved_failure(false) == nullptr) failures_.clear();
  unfenced_.store(first_blocked_ == nullptr && !fence_failed_ && !closed(),
                  std::memory_order_release);
  quiet_.store(operations_.empty() && failures_.empty() && !closed(), std::memory_order_release);
}

bool EndpointOrder::partly_sent_before(const Operation& operation) const {
  for (const Operation& earlier : operations_) {
    if (&earlier == &operation) break;
    if (earlier.held() || earlier.moves_blocks()) return true;
  }
  return false;
}

bool EndpointOrder::needs_node_flush() const {
  return !operations_.empty() || unobserved_failure(true) != nullptr;
}

}  // namespace farpoint::detail
