// A link's operations: their stages, their deadlines and the bound on how many may queue.

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/topology/topology.hpp"
#include "transfer/initiator/endpoint_order.hpp"
#include "transfer/initiator/link.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Operation::Kind;
using Stage = Operation::Stage;

constexpr std::size_t max_queued_cost = std::size_t{32} << 20U;
constexpr std::size_t max_spare_flights = 32;
// Shorter transfers do not repay the system call that finds their NUMA node.
constexpr std::uint64_t locate_from = std::uint64_t{256} << 10U;

constexpr std::uint64_t gather_below = std::uint64_t{64} << 10U;

// Allows 65,536 operations.
std::size_t cost_of(const Operation& operation) {
  return 512 + (operation.notification ? operation.notification->size() : 0);
}

Deadline last_progress(const Operation& operation, const Link& link) {
  Deadline shared{};
  if (operation.stage == Stage::held || operation.stage == Stage::waiting) {
    shared = operation.scope->progressed;
    // What it waits for may itself wait behind other endpoints' work.
    const Operation& oldest = *operation.scope->oldest();
    if (oldest.queue != nullptr) shared = std::max(shared, last_progress(oldest, link));
  } else if (operation.holds == 0 && operation.queue != nullptr) {
    shared = operation.stage == Stage::mailing ? operation.queue->progressed : link.progressed();
  }
  return std::max(operation.progressed, shared);
}

const char* what_it_waited_for(const Operation& operation) {
  if (operation.stage == Stage::announced) return "no recv took the message";
  if (operation.stage == Stage::mailing) return "it does not read what it has been sent";
  return "earlier operations of this endpoint did not end";
}

}  // namespace

void Operation::work() noexcept {
  refused = kind == Kind::atomic
                ? !atomic_mapped(*one_run.import, one_block.offset, operands, previous, 0)
                : !copy_mapped(cursor, direction(), 0);
  if (kind == Kind::atomic && !refused) cursor.advance(one_block.length);
}

void Operation::worked() {
  Link& link = scope->link();
  const auto keep = link.shared_from_this();
  --holds;
  progressed = scope->progressed = link.reactor().now();
  // Dispatching finds out what closed the gate.
  if (std::exchange(refused, false)) link.check_pulse();
  link.dispatch(*this);
  if (link.failure()) link.reactor().schedule(link);
}

void cancel_operation(Operation& operation) {
  // What has left in whole ends as it really does; mail cannot stop halfway.
  const bool issued = operation.stage == Stage::moving && operation.queue == nullptr &&
                      operation.holds != 0 && !operation.copying && !operation.notification;
  const bool mailed =
      operation.stage == Stage::mailing && operation.mail_begun && !operation.is_long_message();
  if (issued || mailed) return;
  Link& link = operation.scope->link();
  link.abort(operation, make_error(errc::cancelled, "an operation on {} was cancelled",
                                   quote(link.peer().name)));
}

std::shared_ptr<State> Link::congestion() {
  if (queued_cost_ < max_queued_cost || failure_) return nullptr;
  if (!room_) room_ = std::make_shared<State>();
  return room_;
}

void Link::adopt(Operation& operation) {
  operations_.push_back(operation);
  queued_cost_ += cost_of(operation);
  operation.progressed = reactor_.now();
  next_expiry_ = std::min(next_expiry_, deadline_after(operation.timeout, operation.progressed));
  if (failure_) return;
  // Early enough for the pulse and for a silent lane, too.
  reactor_.set_timer(*this, std::min(next_expiry_, operation.progressed + 50ms));
}

void Link::release(Operation& operation) {
  operations_.remove(operation);
  outbox_.forget(operation);
  queued_cost_ -= cost_of(operation);
  // Well below the limit, so that a poster does not wake for each operation.
  if (room_ && queued_cost_ < max_queued_cost / 8 * 7)
    reactor_.finish(*std::exchange(room_, nullptr));
}

void Link::update_meters() {
  imports_.collect();
  for (const Operation* operation = operations_.front(); operation != nullptr;
       operation = Operations::next(*operation)) {
    meters_.add_in_flight(*operation);
  }
}

void Link::start(Operation& operation) {
  operation.progressed = reactor_.now();
  if (operation.kind == Kind::send) {
    mail(operation);
    return;
  }
  operation.stage = Stage::moving;
  for (const Run& run : operation.cursor.runs()) {
    if (run.import->withdrawn) {
      abort(operation, withdrawn_error(*run.import));
      return;
    }
  }
  dispatch(operation);
}

void Link::mail(Operation& operation) {
  operation.stage = Stage::mailing;
  if (operation.state.error) {
    review(operation);
    return;
  }
  operation.progressed = reactor_.now();
  outbox_.push(operation);
  send_soon(operation.notification ? operation.notification->size() : operation.message.size());
}

void Link::dispatch(Operation& operation) {
  Queue::leave(operation);
  if (operation.state.error || operation.cursor.at_end()) {
    operation.copying = false;
    review(operation);
    return;
  }
  const Run& run = operation.cursor.run();
  Path path = run.path();
  if (operation.kind == Kind::atomic) path = atomic_path(*run.import);
  operation.copying = path == Path::mapped && !run.import->withdrawn;
  if (run.import->withdrawn) {
    abort(operation, withdrawn_error(*run.import));
  } else if (path == Path::mapped) {
    ++operation.holds;
    reactor_.add_chore(operation);
  } else {
    (path == Path::direct ? direct_.queue : carried_.queue).push(operation);
    send_soon(operation.bytes);
  }
}

void Link::send_soon(std::uint64_t bytes) {
  // While a frame is in flight, short work gathers for the next one.
  if (bytes < gather_below && lanes_.control().busy()) {
    reactor_.defer(*this);
  } else {
    reactor_.schedule(*this);
  }
}

void Link::abort(Operation& operation, const Error& error) {
  if (!operation.state.error) {
    operation.state.error = error;
    operation.scope->doom_after(operation);
  }
  Queue::leave(operation);
  review(operation);
}

void Link::review(Operation& operation) {
  if (operation.holds != 0 || operation.queue != nullptr) return;
  Scope& scope = *operation.scope;
  if (operation.state.error) {
    scope.end(operation);
  } else if (operation.is_long_message()) {
    if (!outbox_.resume(operation)) scope.end(operation);
  } else if (operation.stage == Stage::moving && operation.notification) {
    operation.stage = Stage::waiting;
    scope.advance();
  } else {
    scope.end(operation);
  }
}

const std::vector<Lane*>* Link::lanes_for(Operation& operation, Lanes::Use use) {
  static const std::string anywhere = "*";
  const Run& run = operation.cursor.run();
  if (run.import->withdrawn) {
    abort(operation, withdrawn_error(*run.import));
    return nullptr;
  }
  if (!run.region && !operation.local_location && lanes_.several() &&
      operation.bytes >= locate_from) {
    operation.local_location = location_of(operation.cursor.rest().local);
  }
  const std::string& unregistered = operation.local_location ? *operation.local_location : anywhere;
  try {
    return &lanes_.choose(use, *run.import, run.region ? run.region->location() : unregistered);
  } catch (const Error& error) {
    abort(operation, error);
    return nullptr;
  }
}

std::unique_ptr<Flight> Link::new_flight() {
  std::unique_ptr<Flight> flight;
  if (spare_flights_.empty()) {
    flight = std::make_unique<Flight>();
  } else {
    flight = std::move(spare_flights_.back());
    spare_flights_.pop_back();
  }
  flight->serial = ++flights_;
  return flight;
}

void Link::land(std::unique_ptr<Flight> flight) {
  progressed_ = reactor_.now();
  if (!failure_) {
    flight->meter->bytes_sent += std::exchange(flight->sent, 0);
    flight->meter->bytes_received += std::exchange(flight->received, 0);
  }
  for (const Flight::Share& share : flight->shares) {
    Operation& operation = *share.operation;
    operation.progressed = operation.scope->progressed = progressed_;
    --operation.holds;
    review(operation);
  }
  flight->shares.clear();
  flight->reads.clear();
  flight->cost = 0;
  if (!failure_ && spare_flights_.size() < max_spare_flights)
    spare_flights_.push_back(std::move(flight));
}

void Link::expire(Deadline now) {
  next_expiry_ = Deadline::max();
  std::vector<std::pair<std::shared_ptr<State>, Operation*>> late;
  for (Operation* operation = operations_.front(); operation != nullptr;
       operation = Operations::next(*operation)) {
    const Deadline deadline = deadline_after(operation->timeout, last_progress(*operation, *this));
    // A slice that waits for a thread of this node is not the peer's fault.
    if (deadline > now || operation->copying) {
      next_expiry_ = std::min(next_expiry_, std::max(deadline, now + 1ms));
    } else if (operation->kind != Kind::fence) {
      late.emplace_back(operation->self, operation);
    }
  }
  for (const auto& [state, operation] : late) {
    if (state->done()) continue;
    const std::string time = format_duration(operation->timeout);
    const bool partly_sent = operation->holds != 0 || operation->stage == Stage::moving ||
                             (operation->stage == Stage::mailing && operation->mail_begun);
    if (partly_sent || (operation->is_barrier() && operation->scope->has_sent_before(*operation))) {
      fail(make_error(errc::timed_out,
                      "no progress for {}; it may be stopped or cut off: connect again, or allow a "
                      "longer timeout",
                      time));
      return;
    }
    abort(*operation, make_error(errc::timed_out, "no progress with {} for {}: {}",
                                 quote(peer().name), time, what_it_waited_for(*operation)));
  }
}

}  // namespace farpoint::detail
