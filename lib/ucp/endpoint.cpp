// Connecting, failing and closing.

#include "farpoint/ucp/endpoint.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "ucp/compat/endpoint_ends.hpp"
#include "ucp/compat/error_modes.hpp"
#include "ucp/post.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

/// Returns the status of an endpoint that has failed, and logs what the status cannot say.
errc diagnose(const EndpointState& endpoint, ucs_status_t status) {
  log::debug("an endpoint failed: {}", ucs_status_string(status));
  const auto modes = compat::take_differing_modes(endpoint.native);
  if (modes && status == UCS_ERR_UNSUPPORTED) {
    log::warn("an endpoint failed because {}", *modes);
    return errc::incompatible_peer;
  }
  const errc code = to_errc(status);
  // tcp and verbs may report a broken connection as a mere I/O error or timeout.
  if (code != errc::io_error && code != errc::timed_out && code != errc::peer_lost) return code;
  // The end that finds the modes to differ drops the connection, and does not tell the other why.
  // A request's message has this hint, but a tag receive does not fail with its endpoint. It is no
  // warning, because a rejection or a death looks the same.
  WorkerState& worker = *endpoint.worker;
  const auto waits = [](const Operation& each) {
    return each.request != nullptr && each.endpoint == nullptr;
  };
  if (worker.features.tag && !worker.hinted_at_modes &&
      worker.receives == endpoint.receives_before &&
      std::ranges::any_of(worker.operations, waits)) {
    worker.hinted_at_modes = true;
    log::info(
        "a connection ended before any message came. If the peer neither died nor refused it, the "
        "two ends may differ in error handling: this one has {}, and the peer must choose the same",
        compat::name_of(endpoint.error_handling));
  }
  return errc::peer_lost;
}

void on_failure(void* argument, ucp_ep_h native, ucs_status_t status) {
  auto* endpoint = static_cast<EndpointState*>(argument);
  endpoint->worker->partial_messages.endpoint_failed(native);
  if (!endpoint->status.ok()) return;
  endpoint->end_with(diagnose(*endpoint, status));
  ++endpoint->users;
  const Status failure = endpoint->status;
  compat::endpoint_ended(native, failure);
  endpoint->worker->defer([endpoint, error = failure.error()] {
    std::function<void(std::error_code)> handler;
    {
      const Lock lock(*endpoint->worker);
      handler.swap(endpoint->on_error);
      endpoint->release();
    }
    if (handler) handler(error);
  });
  endpoint->worker->end_atomics(*endpoint, failure);
}

/// The caller holds a CallbackLock, and is not inside a callback from UCX.
void* close_native(EndpointState& endpoint, ucp_request_param_t& param) {
  set_flags(param, endpoint.closed_by_force ? UCP_EP_CLOSE_FLAG_FORCE : 0);
  compat::endpoint_ended(endpoint.native, errc::closed);
  return enter_ucx(*endpoint.worker, [&] {
    void* const request = ucp_ep_close_nbx(std::exchange(endpoint.native, nullptr), &param);
    if (endpoint.closed_by_force) endpoint.worker->end_atomics(endpoint, errc::cancelled);
    return request;
  });
}

/// Defers a close that was requested inside a callback from UCX, which may still use the endpoint.
Status close_later(EndpointState& endpoint, Waiter waiter) {
  WorkerState& worker = *endpoint.worker;
  Operation& closing = worker.acquire();
  closing.outcome.status = Status::in_progress();
  track(closing, {}, waiter);
  ++endpoint.users;
  worker.defer([&worker, &endpoint, &closing] {
    const CallbackLock lock(worker);
    Status status = errc::cancelled;
    if (worker.native != nullptr) {
      status = submit(closing, [&](ucp_request_param_t& param, Operation&) {
        return close_native(endpoint, param);
      });
    }
    endpoint.release();
    if (status.pending()) return;
    enter_ucx(worker, [&] {
      worker.finish(closing, status);
      return 0;
    });
  });
  return Status::in_progress();
}

Status close_endpoint(EndpointState& endpoint, CloseMode mode, Waiter waiter) {
  std::function<void(std::error_code)> handler;  // Its captures are destroyed after unlocking.
  WorkerState& worker = *endpoint.worker;
  if (const Status own = check_not_inherited(worker, waiter); !own.ok()) return own;
  const CallbackLock lock(worker);
  const Status before = endpoint.status;
  if (before == errc::closed) return waiter.end_now({});
  if (mode == CloseMode::force && !endpoint.handles_errors()) {
    return waiter.end_now(errc::unsupported, "UCX forces a close only with error handling");
  }
  handler.swap(endpoint.on_error);
  endpoint.end_with(errc::closed);
  endpoint.closed_by_force =
      endpoint.handles_errors() && (mode == CloseMode::force || before.failed());

  // A graceful close of a failed endpoint releases it, but reports the failure.
  const bool undelivered = mode == CloseMode::graceful && before.failed();
  const Waiter told = undelivered ? Waiter{} : waiter;
  Status status;
  if (!endpoint.closed_by_force && worker.gpu_copies.must_hold(endpoint)) {
    status = post_after_copies(worker, &endpoint, told,
                               [](WorkerState&, EndpointState* held, ucp_request_param_t& param) {
                                 return close_native(*held, param);
                               });
  } else if (worker.inside_ucx != 0) {
    status = close_later(endpoint, told);
  } else {
    status = post(worker, {}, told, [&](ucp_request_param_t& param, Operation&) {
      ++endpoint.users;  // A Completion may drop the last handle.
      void* const request = close_native(endpoint, param);
      endpoint.release();
      return request;
    });
    worker.wake();
  }
  return undelivered ? waiter.end_now(before) : status;
}

Status flush_endpoint(EndpointState& endpoint, Waiter waiter) {
  if (const Status own = check_not_inherited(*endpoint.worker, waiter); !own.ok()) return own;
  const Lock lock(*endpoint.worker);
  if (!endpoint.status.ok()) return waiter.end_now(endpoint.status);
  if (endpoint.gpu_copies != 0) [[unlikely]] {
    return post_after_copies(*endpoint.worker, &endpoint, waiter,
                             [](WorkerState&, EndpointState* held, ucp_request_param_t& param) {
                               return ucp_ep_flush_nbx(held->native, &param);
                             });
  }
  return post(*endpoint.worker, {.endpoint = &endpoint}, waiter,
              [&](ucp_request_param_t& param, Operation&) {
                return ucp_ep_flush_nbx(endpoint.native, &param);
              });
}

}  // namespace

void EndpointState::drop() noexcept {
  WorkerState& parent = *worker;
  close_endpoint(*this, handles_errors() ? CloseMode::force : CloseMode::graceful, {});
  {
    const Lock lock(parent);
    release();
  }
  let_go(parent, parent);
}

Endpoint detail::make_endpoint(WorkerState& worker, ucp_ep_params_t params, EndpointOptions options,
                               std::string_view what) {
  auto endpoint = std::make_unique<EndpointState>();
  endpoint->worker = &worker;
  endpoint->error_handling = options.error_handling;
  endpoint->few_protocols = compat::has_few_protocols(options.error_handling);
  endpoint->plain_in = worker.plain_in;
  endpoint->plain_tags = worker.features.tag && !endpoint->few_protocols;
  endpoint->on_error = std::move(options.on_error);

  // The handler is set even without error handling, or a failure in UCX's CMA transport aborts.
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  compat::set_error_handling(params, options.error_handling, what);
  params.err_handler = {.cb = on_failure, .arg = endpoint.get()};
  params.name = options.name.c_str();
  if (!options.allow_loopback) {
    params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS;
    params.flags |= UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;
  }
  if (!options.name.empty()) params.field_mask |= UCP_EP_PARAM_FIELD_NAME;
  {
    const Lock lock(worker);
    call_or_throw(what, [&] { return ucp_ep_create(worker.native, &params, &endpoint->native); });
    ++worker.holds;
    endpoint->receives_before = worker.receives;
    worker.wake();
  }

  Endpoint handle;
  Access::state(handle).reset(endpoint.release(),
                              [](EndpointState* dropped) { let_go(*dropped->worker, *dropped); });
  return handle;
}

Endpoint::Endpoint(const Worker& worker, std::span<const std::byte> address,
                   EndpointOptions options) {
  if (address.empty()) throw Error(errc::invalid_argument, "cannot connect to an empty address");
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = reinterpret_cast<const ucp_address_t*>(address.data());
  *this = make_endpoint(require(Access::state(worker), "Worker"), params, std::move(options),
                        "cannot connect to a worker");
}

Status Endpoint::status() const noexcept {
  if (!state_) return errc::closed;
  if (state_->inherited()) return errc::invalid_argument;
  const Lock lock(*state_->worker);
  return state_->status;
}

ucp_ep* Endpoint::native() const {
  if (!state_) return nullptr;
  const Lock lock(*state_->worker);
  return state_->status == errc::closed ? nullptr : state_->native;
}

Request<> Endpoint::flush() const { return as_request<void>("a flush", state_, flush_endpoint); }

Status Endpoint::flush(Completion& completion) const noexcept {
  return state_ ? flush_endpoint(*state_, {.completion = &completion}) : errc::closed;
}

Request<> Endpoint::close(CloseMode mode) const {
  // `state_` is copied because the close can run a Completion that drops this handle.
  return as_request<void>(
      "a close", std::shared_ptr(state_),
      [&](EndpointState& state, Waiter waiter) { close_endpoint(state, mode, waiter); });
}

Status Endpoint::close(CloseMode mode, Completion& completion) const noexcept {
  return state_ ? close_endpoint(*state_, mode, {.completion = &completion}) : errc::closed;
}

}  // namespace farpoint::ucp
