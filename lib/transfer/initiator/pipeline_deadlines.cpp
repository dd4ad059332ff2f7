// The part of the Pipeline that finds and fails the operations that have made no progress.

#include "transfer/initiator/pipeline.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Operation::Kind;
using Stage = Operation::Stage;

const char* what_it_waited_for(const Operation& operation) {
  if (operation.has_event() && operation.moves_blocks())
    return "the work on the GPU that it waits for has not ended";
  if (operation.needs_admission() && operation.moves_blocks())
    return "it has not confirmed the grant, and may be stopped or cut off";
  if (operation.stage() == Stage::awaiting_receive) return "no recv took the message";
  if (operation.stage() == Stage::awaiting_credit) return "it does not read what it has been sent";
  return "earlier operations of this endpoint did not end";
}

}  // namespace

/// An operation that waits its turn makes progress whenever what it waits for does.
Deadline Pipeline::last_progress(const Operation& operation) const {
  Deadline shared{};
  if (operation.stage() == Stage::blocked || operation.stage() == Stage::awaiting_earlier) {
    shared = operation.order()->progressed;
    // The Endpoint's oldest operation may itself wait behind other Endpoints' work.
    const Operation& oldest = operation.order()->oldest();
    if (oldest.queue() != nullptr) shared = std::max(shared, last_progress(oldest));
  } else if (!operation.held() && operation.queue() != nullptr && !operation.has_event() &&
             !operation.needs_admission()) {
    shared = operation.moves_blocks() ? progressed_ : operation.queue()->progressed;
  }
  return std::max(operation.progressed(), shared);
}

void Pipeline::expire(Deadline now) {
  if (sweep_ == nullptr && now >= next_expiry_) {
    next_expiry_ = Deadline::max();
    sweep_ = operations_.front();
  }
  continue_expiry();
}

void Pipeline::continue_expiry() {
  const Deadline now = link_.now();
  while (sweep_ != nullptr) {
    if (link_.failure() || !failure_budget_.spend()) return;
    Operation& operation = *std::exchange(sweep_, Operation::LinkList::next(*sweep_));
    operation.order()->may_be_partly_sent |= operation.blocks_partly_sent();
    const Deadline deadline = deadline_after(operation.timeout(), last_progress(operation));
    // A copy that waits for a thread of this node is not the peer's fault.
    if (deadline > now || operation.stage() == Stage::copying) {
      next_expiry_ = std::min(next_expiry_, std::max(deadline, now + 1ms));
    } else if (operation.kind() != Kind::fence) {
      expire(operation);
    }
  }
  link_.wake_at(next_expiry_);
}

void Pipeline::expire(Operation& operation) {
  if (operation.has_event() && operation.moves_blocks()) {
    // It may not have had its turn since its event came.
    next_expiry_ = std::min(next_expiry_, deadline_after(operation.timeout(), link_.now()));
    if (event_waits_.ask(operation)) return;
  }
  const std::string time = format_duration(operation.timeout());
  EndpointOrder& order = *operation.order();
  // The flag saves a walk of the Endpoint for each of many flushes.
  if (operation.is_barrier() && order.may_be_partly_sent)
    order.may_be_partly_sent = order.partly_sent_before(operation);
  // What was sent may still arrive, and only the end of the link can stop it.
  if (operation.is_barrier() ? order.may_be_partly_sent : operation.partly_sent()) {
    link_.fail(make_error(errc::timed_out,
                          "no progress for {}; it may be stopped or cut off: connect again, or "
                          "allow a longer timeout",
                          time));
  } else {
    abort(operation, make_error(errc::timed_out, "no progress with {} for {}: {}", link_.name(),
                                time, what_it_waited_for(operation)));
  }
}

}  // namespace farpoint::detail
