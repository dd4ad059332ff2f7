#include "transfer/initiator/pipeline.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Operation::Kind;
using Stage = Operation::Stage;

// This allows 65,536 operations, or fewer if they hold copies of long notifications.
constexpr std::size_t max_queued_cost = std::size_t{32} << 20U;

std::size_t queue_cost(const Operation& operation) {
  return 512 + (operation.notifies() ? operation.payload().size() : 0);
}

const char* what_it_waited_for(const Operation& operation) {
  if (operation.stage() == Stage::awaiting_receive) return "no recv took the message";
  if (operation.stage() == Stage::awaiting_credit) return "it does not read what it has been sent";
  return "earlier operations of this endpoint did not end";
}

/// Keeps an operation alive during a walk in which ending one may end others.
struct Pinned {
  std::shared_ptr<State> state;
  Operation* operation;
};

}  // namespace

void Pipeline::post(Operation& operation, std::shared_ptr<State> self,
                    const std::shared_ptr<EndpointOrder>& order) {
  operation.post(std::move(self), order, ++posted_);
  order->add(operation, link_.peer().name, link_.failure());
  operations_.push_back(operation);
  queued_cost_ += queue_cost(operation);
  operation.note_progress(link_.now());
  next_expiry_ = std::min(next_expiry_, deadline_after(operation.timeout(), link_.now()));
  // The link's timer also looks for a dead owner and for a silent lane, so it fires soon.
  if (!link_.failure()) link_.wake_at(std::min(next_expiry_, link_.now() + 50ms));
  if (operation.error() && !operation.is_barrier()) {
    end(operation);
  } else {
    resume_ready(*order);
  }
}

void Pipeline::resume_ready(EndpointOrder& order) {
  order.resume_ready([this](Operation& operation) {
    // The owner may have died since the last copy into its memory.
    if ((operation.kind() == Kind::flush || operation.kind() == Kind::node_flush) &&
        !operation.error() && !link_.check_alive())
      operation.fail(*link_.failure());
    if (operation.error() || operation.is_barrier()) {
      end(operation);
    } else if (operation.stage() == Stage::blocked && operation.kind() != Kind::send) {
      start(operation);
    } else {
      send_payload(operation);
    }
  });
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
  dispatch(operation);
}

void Pipeline::dispatch(Operation& operation) {
  operation.leave_queue();
  if (operation.error() || operation.cursor().at_end()) {
    advance(operation);
    return;
  }
  const Run& run = operation.cursor().run();
  const Path path = operation.kind() == Kind::atomic ? atomic_path(*run.import) : run.path();
  if (run.import->withdrawn) {
    abort(operation, withdrawn_error(*run.import));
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
  send_soon(operation.payload().size());
}

void Pipeline::send_soon(std::uint64_t bytes) {
  // While a frame is in flight, short operations gather to share the next one.
  if (bytes < (std::uint64_t{64} << 10U) && lanes_.messages().busy()) {
    link_.node().loop.defer(link_);
  } else {
    link_.schedule();
  }
}

void Pipeline::send() {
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
  if (!link_.failure()) {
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
  if (operation.request_cancel())
    abort(operation, make_error(errc::cancelled, "an operation on {} was cancelled", link_.name()));
}

void Pipeline::abort(Operation& operation, const Error& error) {
  if (operation.fail(error)) operation.order()->fail_dependents(operation);
  operation.leave_queue();
  advance(operation);
}

/// Takes an operation to its next stage. While a frame, an RMA batch or a copy holds it this does
/// nothing, even if it has failed or was cancelled: `release` or `copied` comes back here.
void Pipeline::advance(Operation& operation) {
  if (operation.held() || operation.queue() != nullptr) return;
  const bool transferred = operation.stage() == Stage::transferring;
  if (!operation.error() && transferred && operation.notifies() && !operation.notified()) {
    operation.enter(Stage::awaiting_earlier);
    resume_ready(*std::shared_ptr(operation.order()));
  } else if (operation.error() || transferred || !operation.is_long_message()) {
    end(operation);
  } else if (operation.cancel_requested()) {
    // It had been sent whole when it was cancelled, but then its receive was dropped. As with any
    // cancel, the program knows of it, so no later flush reports it.
    operation.self()->observed = true;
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

/// The one place where an operation ends, and so where its buffers return to the program.
void Pipeline::end(Operation& operation) {
  operation.order()->remove(operation);
  operations_.remove(operation);
  meters_.ended(operation);
  if (operation.is_long_message() && outbox_.forget(operation) && operation.error() &&
      !link_.failure())
    lanes_.control().channel->control(FrameType::retract, {.id = operation.number()});
  queued_cost_ -= queue_cost(operation);
  // Wait until well below the limit, so that a posting thread does not wake for each operation.
  if (room_ && queued_cost_ < max_queued_cost / 8 * 7)
    link_.node().loop.finish(*std::exchange(room_, nullptr));
  const std::shared_ptr<EndpointOrder> order = operation.finish(link_.node().loop);
  resume_ready(*order);
}

std::shared_ptr<State> Pipeline::congestion() {
  if (queued_cost_ < max_queued_cost || link_.failure()) return nullptr;
  if (!room_) room_ = std::make_shared<State>();
  return room_;
}

void Pipeline::count_in_flight() {
  for (const Operation& operation : operations_) meters_.add_in_flight(operation);
}

/// An operation that waits its turn makes progress whenever what it waits for does.
Deadline Pipeline::last_progress(const Operation& operation) const {
  Deadline shared{};
  if (operation.stage() == Stage::blocked || operation.stage() == Stage::awaiting_earlier) {
    shared = operation.order()->progressed;
    // The Endpoint's oldest operation may itself wait behind other Endpoints' work.
    const Operation& oldest = operation.order()->oldest();
    if (oldest.queue() != nullptr) shared = std::max(shared, last_progress(oldest));
  } else if (!operation.held() && operation.queue() != nullptr) {
    shared = operation.moves_blocks() ? progressed_ : operation.queue()->progressed;
  }
  return std::max(operation.progressed(), shared);
}

void Pipeline::expire(Deadline now) {
  std::vector<Pinned> late;
  if (now >= next_expiry_) {
    next_expiry_ = Deadline::max();
    for (Operation& operation : operations_) {
      const Deadline deadline = deadline_after(operation.timeout(), last_progress(operation));
      // A copy that waits for a thread of this node is not the peer's fault.
      if (deadline > now || operation.stage() == Stage::copying) {
        next_expiry_ = std::min(next_expiry_, std::max(deadline, now + 1ms));
      } else if (operation.kind() != Kind::fence) {
        late.push_back({operation.self(), &operation});
      }
    }
  }
  link_.wake_at(next_expiry_);
  for (const auto& [state, operation] : late) {
    if (state->done()) continue;
    const std::string time = format_duration(operation->timeout());
    // What was sent may still arrive, and only the end of the link can stop it.
    if (operation->partly_sent() ||
        (operation->is_barrier() && operation->order()->partly_sent_before(*operation))) {
      link_.fail(make_error(errc::timed_out,
                            "no progress for {}; it may be stopped or cut off: connect again, or "
                            "allow a longer timeout",
                            time));
      return;
    }
    abort(*operation, make_error(errc::timed_out, "no progress with {} for {}: {}", link_.name(),
                                 time, what_it_waited_for(*operation)));
  }
}

void Pipeline::fail_all() {
  for (Operation& operation : operations_) {
    operation.fail(*link_.failure());
    operation.leave_queue();
  }
}

bool Pipeline::end_all() {
  if (!direct_.release_all()) return false;
  for (const auto& lane : lanes_.all()) {
    for (const auto& frame : std::exchange(lane->frames, {})) release(*frame);
  }
  std::vector<Pinned> rest;
  for (Operation& operation : operations_) rest.push_back({operation.self(), &operation});
  for (const auto& [state, operation] : rest) {
    if (!state->done() && !operation->is_barrier()) advance(*operation);
  }
  return true;
}

}  // namespace farpoint::detail
