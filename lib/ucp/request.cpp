#include "farpoint/ucp/request.hpp"

#include "base/backoff.hpp"
#include "ucp/compat/error_modes.hpp"
#include "ucp/post.hpp"

namespace farpoint::ucp::detail {
namespace {

const char* reason(std::error_code code) {
  switch (static_cast<errc>(code.value())) {
    case errc::peer_lost:
      return "the peer died or closed the connection, as it also does if its end has another "
             "ErrorHandling";
    case errc::incompatible_peer:
      return "the two ends differ in ErrorHandling, and must choose the same; the log names both";
    case errc::unreachable:
      return "the peer cannot be reached, or refused the connection, as a listener also does if it "
             "accepts with another ErrorHandling";
    case errc::cancelled:
      return "it was cancelled, by `cancel`, a close or UCX itself";
    case errc::closed:
      return "it is closed";
    case errc::truncated:
      return "the message is longer than the buffer";
    case errc::unsupported:
      return "UCX cannot do that on this transport or memory type";
    default:
      return "FARPOINT_LOG=info shows UCX's reason";
  }
}

/// UCX reports a sender's death as a cancellation, or in the words of the transport that failed.
[[gnu::cold]] ucs_status_t receive_failure(const Operation& operation, ucs_status_t status) {
  const errc code = to_errc(status);
  // Until an operation is pending, these fields are left over from an earlier one.
  const bool ended_here = operation.request != nullptr &&
                          (operation.cancelled || (operation.endpoint != nullptr &&
                                                   operation.endpoint->status == errc::closed));
  const bool lost =
      code == errc::cancelled ? !ended_here : code == errc::io_error || code == errc::timed_out;
  return lost || operation.worker->partial_messages.ending_one() ? UCS_ERR_CONNECTION_RESET
                                                                 : status;
}

/// UCX ends an endpoint's operations before it reports the endpoint's own failure.
[[gnu::cold]] Status failure_of(const Operation& operation, ucs_status_t status) {
  const bool incompatible = status == UCS_ERR_UNSUPPORTED && operation.endpoint != nullptr &&
                            (operation.endpoint->status == errc::incompatible_peer ||
                             compat::has_differing_modes(operation.endpoint->native));
  return incompatible ? errc::incompatible_peer : to_errc(status);
}

/// A request's link is null unless `adopt` has set it.
Operation*& link_of(void* request) { return *static_cast<Operation**>(request); }

}  // namespace

Status adopt(void* request, const Dependencies& needs, RequestBase* handle,
             Completion* completion) {
  const Waiter waiter{handle, completion};
  if (UCS_PTR_IS_ERR(request)) return waiter.end_now(to_errc(UCS_PTR_RAW_STATUS(request)));
  if (const ucs_status_t status = ucp_request_check_status(request); status != UCS_INPROGRESS) {
    ucp_request_free(request);
    return waiter.end_now(to_status(status));
  }
  Operation& operation = needs.endpoint->worker->acquire();
  operation.outcome.status = Status::in_progress();
  operation.request = request;
  link_of(request) = &operation;
  track(operation, needs, waiter);
  return Status::in_progress();
}

void on_adopted(void* request, ucs_status_t status, void* /*nothing*/) {
  if (Operation* const operation = std::exchange(link_of(request), nullptr))
    on_sent(request, status, operation);
}

void on_sent(void* request, ucs_status_t status, void* operation) {
  Operation& ended = *static_cast<Operation*>(operation);
  if (ended.request == nullptr) {
    ended.outcome.status = to_status(status);  // Still inside the call, so `submit` reads it.
    return;
  }
  ucp_request_free(request);
  ended.request = nullptr;
  ended.worker->finish(ended, status == UCS_OK ? Status() : failure_of(ended, status));
}

void on_bytes(void* request, ucs_status_t status, std::size_t size, void* operation) {
  Operation& ended = *static_cast<Operation*>(operation);
  if (status == UCS_OK) ++ended.worker->receives;
  ended.outcome.value = status == UCS_OK ? size : 0;
  on_sent(request, status == UCS_OK ? status : receive_failure(ended, status), operation);
}

void on_tag(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info, void* operation) {
  Operation& ended = *static_cast<Operation*>(operation);
  if (status != UCS_OK) [[unlikely]]
    status = receive_failure(ended, status);
  const bool matched = status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED;
  ended.outcome.tag = matched ? info->sender_tag : 0;
  ended.outcome.value = matched ? info->length : 0;
  if (matched) ++ended.worker->receives;
  // A receive that a Request polls for needs none of the steps of `finish`.
  if (status == UCS_OK && ended.request != nullptr && ended.has_handle && !ended.callback &&
      !ended.memory) [[likely]] {
    ended.outcome.status = {};
    ucp_request_free(std::exchange(ended.request, nullptr));
  } else {
    on_sent(request, status, operation);
  }
}

[[gnu::noinline]] Status Access::poll_in_general(RequestBase& request) {
  const Operation& operation = *request.operation_;
  if (operation.worker->inherited()) {
    set_outcome(request, {.status = errc::invalid_argument}, made_before_fork);
  } else {
    const StateLock lock(*operation.worker);
    if (operation.outcome.status.pending()) return Status::in_progress();
    request.outcome_ = operation.outcome;
  }
  request.release();
  return request.outcome_.status;
}

Status RequestBase::poll() {
  Operation& operation = *operation_;
  WorkerState& worker = *operation.worker;
  if (!worker.is_plain()) [[unlikely]]
    return Access::poll_in_general(*this);
  const Status status = operation.outcome.status;
  if (status.pending()) return status;
  outcome_ = {status, operation.outcome.tag, operation.outcome.value};
  if (unsigned& holds = holds_of(operation); holds > 1 && !operation.callback) [[likely]] {
    --holds;
    worker.recycle(*std::exchange(operation_, nullptr));
  } else {
    release();
  }
  return status;
}

void RequestBase::release() noexcept {
  Operation& operation = *std::exchange(operation_, nullptr);
  WorkerState& worker = *operation.worker;
  if (worker.inherited()) return;
  EndpointState* const endpoint = operation.endpoint;
  {
    const StateLock lock(worker);
    unsigned& holds = holds_of(operation);
    operation.has_handle = false;
    if (!operation.callback) {
      operation.outcome.status.pending() ? worker.cancel(operation) : worker.recycle(operation);
    }
    if (--holds != 0) return;
  }
  endpoint != nullptr ? endpoint->drop() : worker.drop();
}

bool RequestBase::wait_until(Deadline deadline) {
  if (done()) return true;
  WorkerState& worker = *operation_->worker;
  if (const Lock lock(worker); worker.inside_ucx != 0) {
    throw make_error(errc::invalid_argument,
                     "cannot wait for {} inside a handler or Completion; use `then`", what_);
  }
  // Most waits are short, so spin first. Then yield, and then sleep, to leave the core to the peer.
  constexpr unsigned spin_rounds = 200;
  constexpr unsigned yield_rounds = 200;
  Backoff sleep(std::chrono::microseconds(25), std::chrono::microseconds(50));
  for (std::uint64_t round = 1, idle = 0;; ++round) {
    idle = worker.progress() == 0 ? idle + 1 : 0;
    if (done()) return true;
    if (idle > spin_rounds + yield_rounds) {
      std::this_thread::sleep_for(sleep.next());
    } else if (idle > spin_rounds) {
      sleep.reset();
      std::this_thread::yield();
    }
    const bool read_clock = deadline != Deadline::max() && (idle > spin_rounds || round % 64 == 0);
    if (read_clock && Clock::now() >= deadline) return done();
  }
}

void RequestBase::finish(Deadline deadline) {
  if (!wait_until(deadline)) {
    throw make_error(errc::timed_out,
                     "{} is still pending at its deadline: is the peer progressing its worker?",
                     what_);
  }
  if (outcome_.status.ok()) return;
  const std::error_code code = outcome_.status.error();
  throw make_error(code, "{} failed ({}): {}", what_, code.message(),
                   why_ != nullptr ? why_ : reason(code));
}

bool RequestBase::attach(Callback& callback) {
  if (operation_ == nullptr) return false;
  if (!operation_->worker->inherited()) {
    const StateLock lock(*operation_->worker);
    if (operation_->outcome.status.pending()) {
      if (operation_->callback) {
        throw make_error(errc::invalid_argument, "{} already has a callback", what_);
      }
      operation_->callback = std::move(callback);
      return true;
    }
  }
  poll();
  return false;
}

void RequestBase::cancel() {
  if (operation_ == nullptr || operation_->worker->inherited()) return;
  operation_->worker->cancel(*operation_);
}

void* RequestBase::native() const {
  if (operation_ == nullptr) return nullptr;
  const Lock lock(*operation_->worker);
  return operation_->request;
}

}  // namespace farpoint::ucp::detail
