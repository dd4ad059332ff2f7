#include "transfer/initiator/pipeline.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Operation::Kind;
using Stage = Operation::Stage;

std::size_t queue_cost(const Operation& operation) {
  return Pipeline::operation_cost * operation.count() +
         (operation.notifies() ? operation.payload().size() : 0);
}

}  // namespace

void Pipeline::post(Operation& operation, std::shared_ptr<State> self,
                    const std::shared_ptr<EndpointOrder>& order) {
  operation.post(std::move(self), order, ++posted_, link_.node().loop);
  order->add(operation, link_.peer().name, link_.failure());
  operations_.push_back(operation);
  queued_cost_ += queue_cost(operation);
  operation.note_progress(link_.now());
  next_expiry_ = std::min(next_expiry_, deadline_after(operation.timeout(), link_.now()));
  // The link's timer also looks for a dead owner and for a silent lane, so it fires soon.
  if (!link_.failure()) link_.wake_at(std::min(next_expiry_, link_.now() + 50ms));
  if (operation.error() && !operation.is_barrier()) {
    end(operation);
  } else if (operation.kind() == Kind::notify && !link_.failure() && sends_at_once()) {
    // A whole run of the link would take longer than the notification's journey.
    sends_after_post_ = true;
    resume_ready(order);
    sends_after_post_ = false;
    carried_.send();
  } else {
    order->hint_gathering(operation);
    resume_ready(order);
  }
}

void Pipeline::resume_ready(const std::shared_ptr<EndpointOrder>& order) {
  const bool all = order->resume_ready(order_budget_, [this](Operation& operation) {
    // The owner may have died since the last copy into its memory.
    if ((operation.kind() == Kind::flush || operation.kind() == Kind::node_flush) &&
        !operation.error() && !link_.check_alive())
      operation.fail(*link_.failure());
    if (operation.error() || operation.is_barrier()) {
      end(operation);
    } else if (operation.stage() == Stage::blocked && operation.kind() != Kind::send) {
      start(operation);
    } else if (operation.notification_dropped()) {
      operation.stop(Error(errc::cancelled,
                           "the notification was not sent, because it would have vouched for an "
                           "earlier transfer that was cancelled"));
      end(operation);
    } else {
      send_payload(operation);
    }
  });
  if (!all && !std::exchange(order->backlogged, true)) backlog_.push_back(order);
}

void Pipeline::resume_backlog() {
  device_.collect();
  if (sweep_ != nullptr && !link_.failure()) continue_expiry();
  if (backlog_.empty()) return;
  for (const auto& order : std::exchange(backlog_, {})) {
    order->backlogged = false;
    resume_ready(order);
  }
}

void Pipeline::start(Operation& operation) {
  operation.enter(Stage::transferring);
  operation.note_progress(link_.now());
  for (const Run& run : operation.runs()) {
    if (run.import->withdrawn) {
      abort(operation, withdrawn_error(*run.import));
      return;
    }
  }
  if (operation.has_event() && operation.grant() != 0) claims_.prepare(operation);
  operation.has_event() ? event_waits_.push(operation) : dispatch(operation);
}

void Pipeline::dispatch(Operation& operation) {
  operation.leave_queue();
  if (operation.needs_admission() && !operation.error() && !claims_.admit(operation)) return;
  if (operation.error() || operation.cursor().at_end()) {
    advance(operation);
    return;
  }
  const Run& run = operation.cursor().run();
  const Path path = operation.kind() == Kind::atomic ? atomic_path(*run.import) : run.path();
  if (run.import->withdrawn) {
    abort(operation, withdrawn_error(*run.import));
  } else if (operation.kind() != Kind::atomic && run.needs_driver()) {
    device_.push(operation);
    link_.schedule();
  } else if (path == Path::mapped) {
    operation.enter(Stage::copying);
    operation.hold(nullptr);
    link_.node().loop.add_copy(operation);
  } else {
    path == Path::direct ? direct_.push(operation) : carried_.push(operation);
    send_soon(operation.bytes());
  }
}

void Pipeline::send_payload(Operation& operation) {
  operation.enter(Stage::awaiting_credit);
  operation.note_progress(link_.now());
  outbox_.push(operation);
  lanes_.choose_transport();
  if (!sends_after_post_) send_soon(operation.payload().size());
}

// A frame costs no system call on rings, and the one in flight may be the question that this
// answers, whose acknowledgement comes behind the peer's next.
bool Pipeline::sends_at_once() const {
  return lanes_.local() && lanes_.messages().frames.size() < 2;
}

void Pipeline::send_soon(std::uint64_t bytes) {
  // While a frame is in flight, short operations gather to share the next one.
  if (bytes < (std::uint64_t{64} << 10U) && lanes_.messages().busy() && !sends_at_once()) {
    link_.node().loop.defer(link_);
  } else {
    link_.schedule();
  }
}

void Pipeline::send() {
  claims_.run();
  event_waits_.poll();
  device_.send();
  direct_.send();
  carried_.send();
}

void Pipeline::copied(Operation& operation, bool succeeded) {
  operation.release();
  operation.enter(Stage::transferring);
  operation.note_progress(operation.order()->progressed = link_.now());
  // A copy is refused when the owner has died, or for a withdrawal, which `dispatch` finds.
  if (!succeeded) link_.check_alive();
  if (link_.failure()) link_.schedule();
  dispatch(operation);
}

void Pipeline::release(InFlight& work) {
  progressed_ = link_.now();
  if (!link_.failure() && work.meter != nullptr) {
    work.meter->bytes_sent += std::exchange(work.sent, 0);
    work.meter->bytes_received += std::exchange(work.received, 0);
  }
  for (const InFlight::Part& part : work.parts) {
    Operation& operation = *part.operation;
    operation.note_progress(operation.order()->progressed = progressed_);
    operation.release();
    advance(operation);
  }
  work.parts.clear();
  work.reads.clear();
}

void Pipeline::on_pull(std::uint64_t id, std::uint32_t handle) {
  if (Operation* const operation = outbox_.pull(id, handle)) advance(*operation);
}

void Pipeline::cancel(Operation& operation) {
  if (!operation.request_cancel()) return;
  if (!operation.error()) {
    operation.stop(make_error(errc::cancelled, "an operation on {} was cancelled", link_.name()));
    operation.order()->stop_dependents(operation);
  }
  operation.leave_queue();
  advance(operation);
}

void Pipeline::abort(Operation& operation, const Error& error) {
  if (operation.fail(error)) {
    if (operation.grant() != 0 && error.code() == errc::withdrawn) operation.set_revoked();
    operation.order()->fail_dependents(operation);
  }
  operation.leave_queue();
  advance(operation);
}

/// Takes an operation to its next stage. While a frame, an RMA batch or a copy holds it this does
/// nothing, even if it has failed or was cancelled: `release` or `copied` comes back here.
void Pipeline::advance(Operation& operation) {
  if (operation.held() || operation.queue() != nullptr) return;
  const bool transferred = operation.stage() == Stage::transferring;
  if (transferred && operation.grant() != 0 && !operation.is_part()) leave_grant(operation);
  if (!operation.error() && transferred && operation.notifies() && !operation.notified()) {
    operation.enter(Stage::awaiting_earlier);
    resume_ready(std::shared_ptr(operation.order()));
  } else if (operation.error() || transferred || !operation.is_long_message()) {
    end(operation);
  } else if (operation.cancel_requested()) {
    // It had been sent whole when it was cancelled, but then its receive was dropped.
    cancel(operation);
  } else {
    if (operation.stage() == Stage::sending) operation.enter(Stage::awaiting_receive);
    operation.note_progress(link_.now());
    if (const std::uint32_t handle = outbox_.take_pull(operation)) {
      operation.pull_into(handle);
      dispatch(operation);
    }
  }
}

/// Only the initiator knows when a transfer is whole, since its blocks may take several lanes and
/// paths. The first lane delivers the news even if this node ends right after it.
void Pipeline::leave_grant(Operation& operation) {
  claims_.leave(operation);
  if (!operation.error())
    lanes_.control().channel->control(FrameType::landed, {.id = operation.grant()});
}

/// The one place where an operation ends, and so where its buffers return to the program.
void Pipeline::end(Operation& operation) {
  operation.order()->remove(operation);
  if (sweep_ == &operation) sweep_ = Operation::LinkList::next(operation);
  operations_.remove(operation);
  meters_.ended(operation);
  if (operation.is_long_message() && outbox_.forget(operation) && operation.error() &&
      !link_.failure())
    lanes_.control().channel->control(FrameType::retract, {.id = operation.number()});
  queued_cost_ -= queue_cost(operation);
  // Wait until well below the limit, so that a posting thread does not wake for each operation.
  if (room_ && queued_cost_ < max_queued_cost / 8 * 7)
    link_.node().loop.finish(*std::exchange(room_, nullptr));
  resume_ready(operation.finish(link_.node().loop));
}

std::shared_ptr<State> Pipeline::congestion() {
  if (queued_cost_ < max_queued_cost || link_.failure()) return nullptr;
  if (!room_) room_ = std::make_shared<State>();
  return room_;
}

void Pipeline::count_in_flight() {
  for (const Operation& operation : operations_) meters_.add_in_flight(operation);
}

void Pipeline::fail_all() {
  for (Operation& operation : operations_) {
    operation.fail(*link_.failure());
    operation.leave_queue();
  }
  sweep_ = operations_.front();
}

bool Pipeline::end_all() {
  if (!direct_.release_all()) return false;
  for (const auto& lane : lanes_.all()) {
    for (auto& frames = lane->frames; !frames.empty();) {
      if (!failure_budget_.spend(frames.front()->parts.size())) return false;
      const auto frame = std::move(frames.front());
      frames.pop_front();
      release(*frame);
    }
  }
  while (sweep_ != nullptr) {
    if (!failure_budget_.spend()) return false;
    Operation& operation = *std::exchange(sweep_, Operation::LinkList::next(*sweep_));
    if (!operation.is_barrier()) advance(operation);
  }
  return true;
}

}  // namespace farpoint::detail
