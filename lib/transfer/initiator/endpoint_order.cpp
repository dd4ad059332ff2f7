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
  if (operation.kind() != Kind::notify) ++not_notify_;
  operation.notifications_before_ = first_notifier_ + notifiers_.size();
  if (operation.notifies()) notifiers_.push_back(&operation);
  if (operation.kind() == Kind::fence) fences_.push_back(&operation);
  if (first_incomplete_ == nullptr) first_incomplete_ = &operation;
  if (first_blocked_ == nullptr) first_blocked_ = &operation;
}

/// Returns the earlier failure that a new operation inherits, or null.
const Error* EndpointOrder::failure_before(const Operation& operation, bool link_failed) {
  if (!operation.is_barrier() && !operation.notifies() && !fence_failed_) return nullptr;
  // An operation that has failed and has not finished yet counts too.
  if (!failures_.pending.empty()) return &*failures_.pending.begin()->second->error();
  const bool behind_revocations = operation.is_barrier() || fence_failed_;
  if (behind_revocations && !revocations_.pending.empty())
    return &*revocations_.pending.begin()->second->error();
  // A part of Node::flush has no failure of its own to pass on.
  if (link_failed) {
    for (const Operation& earlier : operations_) {
      if (earlier.error() && !earlier.stopped() && earlier.kind() != Kind::node_flush)
        return &*earlier.error();
    }
  }
  const bool for_node = operation.kind() == Kind::node_flush;
  if (const Failure* failure =
          behind_revocations ? unobserved_failure(for_node) : failures_.unobserved(for_node))
    return &*failure->state->error;
  if (!for_node) fence_failed_ = false;
  return nullptr;
}

const EndpointOrder::Failure* EndpointOrder::unobserved_failure(bool for_node) {
  const Failure* const failure = failures_.unobserved(for_node);
  return failure != nullptr ? failure : revocations_.unobserved(for_node);
}

const EndpointOrder::Failure* EndpointOrder::Failures::unobserved(bool for_node) {
  for (auto entry = ended.begin(); entry != ended.end();) {
    const Failure& failure = entry->second;
    if (!failure.state->observed && !(for_node && failure.reported_for_node)) return &failure;
    entry = failure.state->observed ? ended.erase(entry) : std::next(entry);
  }
  return nullptr;
}

/// Calls `visit` for the operations after this one, but not for those that it has been called for.
/// So when many operations fail, in any order, the work is linear in all.
template <class Visit>
void EndpointOrder::visit_later(const Operation& operation, Visited& visited, Visit visit) {
  const std::uint64_t number = operation.number();
  for (Operation* later = operations_.back(); later->number() > std::max(number, visited.to);
       later = Operations::previous(*later))
    visit(*later);
  for (Operation* later = Operations::next(operation);
       later != nullptr && later->number() < visited.from; later = Operations::next(*later))
    visit(*later);
  visited = {number < visited.to ? std::min(visited.from, number + 1) : number + 1,
             std::max(visited.to, operations_.back()->number())};
}

Operation* EndpointOrder::fence_after(const Operation& operation) const {
  const auto fence = std::ranges::upper_bound(fences_, operation.number(), {}, &Operation::number);
  return fence == fences_.end() ? nullptr : *fence;
}

void EndpointOrder::inherit(Operation& later, const Error& error) {
  if (later.fail(error) && !later.is_barrier())
    failures_like(later).pending.emplace(later.number(), &later);
}

void EndpointOrder::fail_dependents(const Operation& operation) {
  if (operation.is_barrier()) return;
  const Error& error = *operation.error();
  failures_like(operation).pending.emplace(operation.number(), &operation);
  visit_later(operation, barriers_failed_, [&](Operation& later) {
    if (later.is_barrier()) inherit(later, error);
  });
  if (operation.is_transfer() && !operation.revoked()) {
    visit_later(operation, notifications_failed_, [&](Operation& later) {
      if (later.notification_unsent()) inherit(later, error);
    });
  }
  if (const Operation* const fence = fence_after(operation)) {
    visit_later(*fence, fenced_failed_, [&](Operation& later) { inherit(later, error); });
    fence_failed_ = true;
  }
}

void EndpointOrder::stop_dependents(const Operation& operation) {
  if (operation.is_barrier()) return;
  if (const std::uint64_t next = operation.notifications_before_ - first_notifier_;
      operation.is_transfer() && next < notifiers_.size() && notifiers_[next] != nullptr)
    notifiers_[next]->drop_notification();
  const Operation* const fence = fence_after(operation);
  if (fence == nullptr) return;
  const Error error(errc::cancelled,
                    "a fence had ordered this operation behind one that was cancelled");
  visit_later(*fence, fenced_failed_, [&](Operation& later) {
    // A flush of the node is not this Endpoint's alone, and only waits.
    if (later.kind() != Kind::fence && later.kind() != Kind::node_flush) later.stop(error);
  });
}

void EndpointOrder::remove(Operation& operation) {
  pass(operation);
  if (first_incomplete_ == &operation) first_incomplete_ = Operations::next(operation);
  const bool was_oldest = operations_.front() == &operation;
  FARPOINT_ASSERT(was_oldest || !operation.is_barrier() || operation.error());
  operations_.remove(operation);
  if (operation.kind() != Kind::notify) --not_notify_;
  if (operation.notifies()) {
    notifiers_[operation.notifications_before_ - first_notifier_] = nullptr;
    for (; !notifiers_.empty() && notifiers_.front() == nullptr; ++first_notifier_)
      notifiers_.pop_front();
  }

  if (operation.kind() == Kind::fence) {
    FARPOINT_ASSERT(fences_.front() == &operation);
    fences_.pop_front();
  } else if (operation.kind() == Kind::node_flush) {
    for (Failures* const each : {&failures_, &revocations_}) {
      for (auto& [number, failure] : each->ended)
        failure.reported_for_node |= number < operation.number();
    }
  } else if (!operation.stopped()) {
    // A flush takes over the earlier failures. If nobody looks at it, the next flush reports it.
    const auto take_over = [&](Failures& from) {
      const bool any = !from.ended.empty() && from.ended.begin()->first < operation.number();
      if (any) from.ended.erase(from.ended.begin(), from.ended.lower_bound(operation.number()));
      return any;
    };
    bool only_revocations = false;
    if (operation.is_barrier() && was_oldest) {
      const bool others = take_over(failures_);
      only_revocations = take_over(revocations_) && !others;
    }
    if (operation.error())
      (only_revocations ? revocations_ : failures_like(operation)).remember(operation);
  }
  publish_flags();
}

void EndpointOrder::Failures::remember(const Operation& operation) {
  pending.erase(operation.number());
  // Of the failures whose requests were dropped, one is enough to fail the next flush.
  std::array<bool, 2> kept{};
  const auto needless = [&](const auto& entry) {
    const Failure& failure = entry.second;
    const bool dropped = failure.state.use_count() == 1;
    return failure.state->observed ||
           (dropped && std::exchange(kept[failure.reported_for_node ? 1 : 0], true));
  };
  if (ended.size() >= sweep_at) {
    std::erase_if(ended, needless);
    sweep_at = 2 * ended.size();
  }
  ended.emplace_hint(ended.end(), operation.number(), Failure{operation.self()});
}

/// Returns the same operation until `pass` is called for it.
Operation* EndpointOrder::next_ready() {
  if (Operation* const first = operations_.front(); first == nullptr || first->is_barrier())
    return first;
  for (; first_blocked_ != nullptr && first_blocked_->kind() != Kind::fence;
       first_blocked_ = Operations::next(*first_blocked_)) {
    if (!first_blocked_->is_barrier()) return first_blocked_;
  }
  for (; first_incomplete_ != nullptr && first_incomplete_ != first_blocked_ &&
         !(first_incomplete_->is_transfer() && first_incomplete_->moves_blocks());
       first_incomplete_ = Operations::next(*first_incomplete_)) {
    if (first_incomplete_->stage() == Stage::awaiting_earlier) return first_incomplete_;
  }
  return nullptr;
}

void EndpointOrder::pass(const Operation& ready) {
  if (first_blocked_ == &ready) first_blocked_ = Operations::next(ready);
}

void EndpointOrder::publish_flags() {
  const bool reported = (failures_.ended.empty() && revocations_.ended.empty()) ||
                        unobserved_failure(false) == nullptr;
  unfenced_.store(first_blocked_ == nullptr && !fence_failed_ && !closed(),
                  std::memory_order_release);
  quiet_.store(operations_.empty() && reported && !closed(), std::memory_order_release);
  only_notifies_.store(not_notify_ == 0 && failures_.pending.empty() && reported && !closed(),
                       std::memory_order_release);
}

bool EndpointOrder::partly_sent_before(const Operation& operation) const {
  for (const Operation& earlier : operations_) {
    if (&earlier == &operation) break;
    if (earlier.blocks_partly_sent()) return true;
  }
  return false;
}

bool EndpointOrder::needs_node_flush() {
  return !operations_.empty() || unobserved_failure(true) != nullptr;
}

}  // namespace farpoint::detail
