#include "transfer/initiator/endpoint_order.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "transfer/initiator/link.hpp"

namespace farpoint::detail {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

Error closed_error(const Link& link) {
  return make_error(errc::closed, "this endpoint to {} was closed; connect again",
                    quote(link.peer().name));
}

Scope::~Scope() {
  // A request keeps its Endpoint, so nobody can observe these any more.
  if (const Failure* failure = unobserved_failure(true)) log_unreported(*failure->state->error);
}

void Scope::post(Operation& operation, std::shared_ptr<State> owner) {
  operation.self = std::move(owner);
  operation.scope = shared_from_this();
  operation.number = ++posted_;
  if (!operation.state.error) operation.state.error = inherited_error(operation);
  if (operation.kind == Kind::close) closed_ = true;
  if (operation.kind == Kind::fence && operation.state.error) poisoned_ = true;

  operations_.push_back(operation);
  link_->adopt(operation);
  if (first_unsettled_ == nullptr) first_unsettled_ = &operation;
  if (first_held_ == nullptr) first_held_ = &operation;
  if (operation.state.error && !operation.is_barrier()) {
    end(operation);
  } else {
    take_steps();
  }
}

std::optional<Error> Scope::inherited_error(const Operation& operation) {
  const bool closing = operation.kind == Kind::close;
  if (closed() && !closing && !operation.reports_for_node) {
    return closed_error(*link_);
  }
  if (operation.is_barrier() || operation.notification || poisoned_) {
    // A failure that is not published yet counts too.
    if (doomed_to_ != 0 || link_->failure()) {
      for (const Operation* earlier = operations_.front(); earlier != nullptr;
           earlier = Operations::next(*earlier)) {
        if (earlier->state.error) return earlier->state.error;
      }
      doomed_to_ = 0;
    }
    if (const Failure* failure = unobserved_failure(operation.reports_for_node))
      return failure->state->error;
    poisoned_ = false;
  }
  // What was acknowledged has arrived, so a close after the peer has left is no failure.
  return closing || operation.reports_for_node ? std::nullopt : link_->failure();
}

const Scope::Failure* Scope::unobserved_failure(bool for_node) const {
  const auto found = std::ranges::find_if(failures_, [&](const Failure& failure) {
    return !failure.state->observed && !(for_node && failure.reported_for_node);
  });
  return found == failures_.end() ? nullptr : &*found;
}

void Scope::doom_after(const Operation& operation) {
  if (operation.is_barrier()) return;
  // Spares a walk for each of many operations that fail in a row.
  if (doomed_to_ == posted_ && doomed_from_ < operation.number) return;
  doomed_from_ = operation.is_transfer() ? operation.number : UINT64_MAX;
  doomed_to_ = posted_;
  bool fenced = false;
  for (Operation* later = Operations::next(operation); later != nullptr;
       later = Operations::next(*later)) {
    fenced |= later->kind == Kind::fence;
    // A notification that is in the mail already came after all the transfers that it depends on.
    const bool unsent = later->notification && later->stage != Stage::mailing;
    const bool depends = fenced || later->is_barrier() || (unsent && operation.is_transfer());
    if (depends && !later->state.error) later->state.error = operation.state.error;
  }
  poisoned_ |= fenced;
}

void Scope::end(Operation& operation) {
  const auto self = std::move(operation.scope);
  if (first_held_ == &operation) first_held_ = Operations::next(operation);
  if (first_unsettled_ == &operation) first_unsettled_ = Operations::next(operation);
  const bool waited_for_all = operations_.front() == &operation;
  operations_.remove(operation);

  if (operation.reports_for_node) {
    for (Failure& failure : failures_)
      failure.reported_for_node |= failure.number < operation.number;
  } else if (operation.kind != Kind::fence) {
    if (operation.is_barrier() && waited_for_all) {
      // It reports them; if nobody looks at it, the next flush reports it in turn.
      std::erase_if(failures_,
                    [&](const Failure& failure) { return failure.number < operation.number; });
    }
    if (operation.state.error) remember_failure(operation);
  }
  link_->meters().ended(operation);
  const auto owner = std::move(operation.self);
  operation.batch.reset();
  operation.one_run = {};
  link_->release(operation);
  operation.notification.reset();
  publish_flags();
  operation.ending();
  link_->reactor().finish(operation.state);
  take_steps();
}

void Scope::remember_failure(const Operation& operation) {
  if (failures_.size() == failures_.capacity()) {
    // Of those that nobody can observe any more, one is enough.
    std::array<bool, 2> kept{};
    std::erase_if(failures_, [&](const Failure& failure) {
      const bool orphan = failure.state.use_count() == 1;
      return failure.state->observed ||
             (orphan && std::exchange(kept[failure.reported_for_node ? 1 : 0], true));
    });
    failures_.reserve(2 * failures_.size());
  }
  failures_.push_back({operation.number, operation.self});
}

void Scope::advance() { shared_from_this()->take_steps(); }

void Scope::take_steps() {
  if (std::exchange(advancing_, true)) return;
  while (step()) {
  }
  advancing_ = false;
  publish_flags();
}

bool Scope::step() {
  if (Operation* const first = operations_.front(); first != nullptr && first->is_barrier()) {
    // The owner may have died since the last copy into its memory.
    if (first->kind == Kind::flush && !first->state.error && !link_->check_pulse())
      first->state.error = link_->failure();
    end(*first);
    return true;
  }
  if (first_held_ != nullptr && first_held_->kind != Kind::fence) {
    Operation& operation = *std::exchange(first_held_, Operations::next(*first_held_));
    if (!operation.is_barrier()) link_->start(operation);
    return true;
  }
  Operation* const next = first_unsettled_;
  if (next == nullptr || next == first_held_ ||
      (next->is_transfer() && next->stage == Stage::moving))
    return false;
  first_unsettled_ = Operations::next(*next);
  if (next->stage == Stage::waiting) link_->mail(*next);
  return true;
}

void Scope::publish_flags() {
  if (!failures_.empty() && unobserved_failure(false) == nullptr) failures_.clear();
  unfenced_.store(first_held_ == nullptr && !poisoned_ && !closed(), std::memory_order_release);
  quiet_.store(operations_.empty() && failures_.empty() && !closed(), std::memory_order_release);
}

bool Scope::has_sent_before(const Operation& operation) const {
  for (const Operation* earlier = operations_.front(); earlier != &operation;
       earlier = Operations::next(*earlier)) {
    if (earlier->holds != 0 || earlier->stage == Stage::moving) return true;
  }
  return false;
}

bool Scope::needs_node_flush() const {
  return !operations_.empty() || unobserved_failure(true) != nullptr;
}

}  // namespace farpoint::detail
