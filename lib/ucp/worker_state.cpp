// The life of a worker's operations after they are posted, and the worker's own end.

#include "base/log.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp::detail {
namespace {

/// Runs the callbacks that are queued now. Those that they queue wait for the next round.
unsigned run_callbacks(WorkerState& worker, const Pin& pin) {
  unsigned ran = 0;
  for (const std::size_t due = worker.ready; ran < due && worker.ready != 0; ++ran) {
    Operation& operation = *worker.first_ready;
    worker.first_ready = operation.next;
    --worker.ready;
    Callback callback = std::exchange(operation.callback, nullptr);
    const Outcome outcome = operation.outcome;
    if (!operation.held) worker.recycle(operation);

    pin.unlock();
    try {
      callback(outcome);
    } catch (...) {
      report_exception("a callback");
    }
    callback = nullptr;
    pin.lock();
  }
  return ran;
}

/// Lets closes finish if they can without waiting for a peer.
void drain(WorkerState& worker) {
  for (std::size_t i = 0; i < worker.operations.size(); ++i) {
    void* const request = worker.operations[i].request;
    if (request != nullptr) ucp_request_cancel(worker.native, request);
  }
  constexpr int most_rounds = 1000;
  constexpr int quiet_rounds = 4;
  for (int round = 0, quiet = 0; round < most_rounds && quiet < quiet_rounds; ++round) {
    quiet = worker.progress() == 0 ? quiet + 1 : 0;
  }
}

}  // namespace

void report_exception(const char* source) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    log::at(LogLevel::error, "{} threw: {}", source, error.what());
  } catch (...) {
    log::at(LogLevel::error, "{} threw", source);
  }
}

void WorkerState::grow() {
  constexpr int batch = 64;
  for (int i = 0; i < batch; ++i) {
    Operation& operation = operations.emplace_back();
    operation.worker = this;
    recycle(operation);
  }
}

void WorkerState::finish(Operation& operation, Status status) {
  if (operation.key != nullptr) operation.key->release();
  if (EndpointState* endpoint = operation.endpoint) {
    // Over shared memory, UCX 1.13 calls a flush that a forced close cut short a success.
    if (endpoint->forced && status.ok()) status = errc::cancelled;
    endpoint->release();
  }
  if (operation.memory) operation.memory.reset();
  operation.outcome.status = status;

  if (Completion* completion = operation.completion) {
    if (operation.previous != nullptr && status.ok()) *operation.previous = operation.outcome.value;
    recycle(operation);
    completion->on_done(*completion, status);
  } else if (operation.callback) {
    enqueue(operation);
  } else if (!operation.held) {
    recycle(operation);
  }
}

void WorkerState::end_atomics(const EndpointState& endpoint, Status status) {
  for (std::size_t i = 0; i < atomics.size(); ++i) {  // A Completion may add to them.
    Operation* const operation = atomics[i].operation;
    if (operation == nullptr || operation->endpoint != &endpoint) continue;
    atomics[i].operation = nullptr;
    operation->request = nullptr;
    finish(*operation, status);
  }
}

void WorkerState::enqueue(Operation& operation) {
  (ready++ == 0 ? first_ready : last_ready->next) = &operation;
  last_ready = &operation;
  wake();
}

void WorkerState::defer(std::function<void()> task) {
  Operation& operation = acquire();
  operation.held = false;
  operation.callback = [task = std::move(task)](const Outcome&) { task(); };
  enqueue(operation);
}

unsigned WorkerState::progress() noexcept {
  const Pin pin(*this);
  if (inside_ucx != 0) [[unlikely]] {
    return 0;
  }
  const unsigned events = enter_ucx(*this, [this] { return ucp_worker_progress(native); });
  return ready == 0 ? events : events + run_callbacks(*this, pin);
}

void WorkerState::destroy() noexcept {
  const std::unique_ptr<WorkerState> owner(this);
  dropped = false;                         // The Pins below must not start this again.
  if (thread.joinable()) thread.detach();  // It has let go of the worker, or this is that thread.
  if (native == nullptr) return;

  for (auto& [id, slot] : handlers) slot->handler = nullptr;
  drain(*this);

  // What remains waits for a peer. Its buffers are free only once UCX's worker is gone, but its
  // keys must go before that.
  std::vector<Operation*> abandoned;
  const auto abandon = [&](Operation& operation) {
    operation.request = nullptr;
    if (operation.key != nullptr) std::exchange(operation.key, nullptr)->release();
    abandoned.push_back(&operation);
  };
  for (AtomicSlot& slot : atomics) {
    if (slot.operation != nullptr) abandon(*std::exchange(slot.operation, nullptr));
  }
  for (Operation& operation : operations) {
    if (operation.request == nullptr) continue;
    ucp_request_free(operation.request);
    abandon(operation);
  }
  if (!abandoned.empty()) context->has_abandoned_operations = true;
  {
    const Complaints leftovers(Complaints::Warnings::hide);
    ucp_worker_destroy(std::exchange(native, nullptr));
  }
  const Pin pin(*this);
  for (Operation* operation : abandoned) finish(*operation, errc::cancelled);
  while (ready != 0) run_callbacks(*this, pin);
}

}  // namespace farpoint::ucp::detail
