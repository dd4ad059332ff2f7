// Completes a worker's pending operations, runs its callbacks, and destroys it.

#include "base/log.hpp"
#include "ucp/compat/peer_death.hpp"
#include "ucp/compat/workarounds.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp::detail {
namespace {

/// Runs the callbacks that are queued now. Those that they queue wait for the next round.
unsigned run_callbacks(WorkerState& worker, const CallbackLock& lock) {
  unsigned ran = 0;
  for (const std::size_t due = worker.queued; ran < due && worker.queued != 0; ++ran) {
    Operation& operation = *worker.first_queued;
    worker.first_queued = operation.next;
    --worker.queued;
    Callback callback = std::exchange(operation.callback, nullptr);
    const Outcome outcome = operation.outcome;
    if (!operation.has_handle) worker.recycle(operation);

    lock.unlock();
    try {
      callback(outcome);
    } catch (...) {
      report_exception("a callback");
    }
    callback = nullptr;
    lock.lock();
  }
  return ran;
}

/// Does what follows UCX's own progress, and returns the number of its steps.
unsigned finish_progress(WorkerState& worker, const CallbackLock& lock) {
  unsigned events = 0;
  if (worker.gpu_copies.any_ready()) [[unlikely]]
    events = enter_ucx(worker, [&] { return worker.gpu_copies.release(worker); });
  return worker.queued == 0 ? events : events + run_callbacks(worker, lock);
}

[[gnu::noinline]] unsigned finish_plain_progress(WorkerState& worker, unsigned events) noexcept {
  const CallbackLock lock(worker);
  return events + finish_progress(worker, lock);
}

[[gnu::noinline]] unsigned progress_in_general(WorkerState& worker) noexcept {
  const CallbackLock lock(worker);
  if (worker.inside_ucx != 0 || worker.inherited()) [[unlikely]]
    return 0;
  const unsigned events =
      enter_ucx(worker, [&] { return compat::guarded_progress(worker.partial_messages); });
  return events + finish_progress(worker, lock);
}

/// Cancels tag receives, and lets those closes complete that need not wait for a peer.
void drain(WorkerState& worker) {
  for (std::size_t i = 0; i < worker.operations.size(); ++i) worker.cancel(worker.operations[i]);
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
  if (operation.gpu_copy != 0) [[unlikely]]
    gpu_copies.ended(operation);
  if (operation.key != nullptr) operation.key->release();
  if (EndpointState* endpoint = operation.endpoint) {
    if (endpoint->closed_by_force) status = compat::status_after_forced_close(status);
    endpoint->release();
  }
  if (operation.memory) operation.memory.reset();
  operation.outcome.status = status;

  if (Completion* completion = operation.completion) {
    if (operation.previous != nullptr && status.ok()) *operation.previous = operation.outcome.value;
    recycle(operation);
    call_user(*this, [&] { completion->on_done(*completion, status); });
  } else if (operation.callback) {
    enqueue(operation);
  } else if (!operation.has_handle) {
    recycle(operation);
  }
}

void WorkerState::cancel(Operation& operation) const {
  const Lock lock(*this);
  if (operation.request == nullptr) return;
  operation.cancelled = true;
  ucp_request_cancel(native, operation.request);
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
  (queued++ == 0 ? first_queued : last_queued->next) = &operation;
  last_queued = &operation;
  wake();
}

void WorkerState::defer(std::function<void()> task) {
  Operation& operation = acquire();
  operation.has_handle = false;
  operation.callback = [task = std::move(task)](const Outcome&) { task(); };
  enqueue(operation);
}

unsigned WorkerState::progress() noexcept {
  if (!is_plain() || inside_ucx != 0) [[unlikely]]
    return progress_in_general(*this);
  // These are the steps of a CallbackLock and of `enter_ucx`, less those for a lock.
  ++callback_locks;
  inside_ucx = 1;
  const unsigned events =
      mark.around([this] { return compat::guarded_progress(partial_messages); });
  inside_ucx = 0;
  --callback_locks;
  if (queued == 0 && !dropped && !gpu_copies.any_held()) [[likely]]
    return events;
  return finish_plain_progress(*this, events);
}

void WorkerState::destroy() noexcept {
  const std::unique_ptr<WorkerState> owner(this);
  dropped = false;                         // Keeps the CallbackLocks below from calling this again.
  if (thread.joinable()) thread.detach();  // It is done with the worker, or is this thread.
  if (native == nullptr) return;

  for (auto& [id, slot] : handlers) slot->handler = nullptr;
  drain(*this);

  // The remaining operations wait for a peer. Their keys must be destroyed before UCX's worker, but
  // they can complete only after it, since UCX may use their buffers until then.
  std::vector<Operation*> abandoned;
  const auto abandon = [&](Operation& operation) {
    operation.request = nullptr;
    if (operation.key != nullptr) std::exchange(operation.key, nullptr)->release();
    abandoned.push_back(&operation);
  };
  for (compat::AtomicSlot& slot : atomics) {
    if (slot.operation != nullptr) abandon(*std::exchange(slot.operation, nullptr));
  }
  for (Operation& operation : operations) {
    if (operation.request == nullptr) continue;
    ucp_request_free(operation.request);
    abandon(operation);
  }
  if (!abandoned.empty()) context->has_abandoned_operations = true;
  {
    LogCapture log(LogCapture::hide_warnings);
    if (gpu) gpu->enter();
    ucp_worker_destroy(std::exchange(native, nullptr));
    if (gpu) gpu->leave();
  }
  const CallbackLock lock(*this);
  for (Operation* operation : abandoned) finish(*operation, errc::cancelled);
  gpu_copies.release(*this);
  while (queued != 0) run_callbacks(*this, lock);
}

}  // namespace farpoint::ucp::detail

[[gnu::flatten]] unsigned farpoint::ucp::Worker::progress() const noexcept {
  return state_ ? state_->progress() : 0;
}
