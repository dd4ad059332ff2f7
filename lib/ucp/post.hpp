#pragma once

// How every operation is started. All of it is inlined, so that one that UCX finishes at once costs
// little more than the UCP call.

#include <cstddef>

#include "ucp/state.hpp"

namespace farpoint::ucp::detail {

/// Who hears of an operation's end: a Request, a Completion or nobody.
struct Sink {
  RequestBase* request = nullptr;
  Completion* completion = nullptr;
  std::uint64_t* previous = nullptr;

  Status refuse(Status status, const char* why) const {
    if (request != nullptr) Access::settle(*request, {.status = status}, why);
    return status;
  }
};

/// What must outlive an operation.
struct Uses {
  EndpointState* endpoint = nullptr;
  KeyState* key = nullptr;
  const std::shared_ptr<MemoryState>* memory = nullptr;
};

inline constexpr const char* empty_handle = "the handle is empty";
inline constexpr const char* feature_off = "the context was made without that feature";
inline constexpr const char* no_device_support =
    "this UCX has no CUDA or ROCm support for that memory type, or UCX_TLS leaves it out";

void on_sent(void* request, ucs_status_t status, void* operation);
void on_bytes(void* request, ucs_status_t status, std::size_t size, void* operation);
void on_tag(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info, void* operation);

inline void set_flags(ucp_request_param_t& param, std::uint32_t flags) {
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = flags;
}

inline void describe(ucp_request_param_t& param, MemoryType type) {
  if (type == MemoryType::detect) return;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.memory_type = type == MemoryType::host ? UCS_MEMORY_TYPE_HOST : to_native(type);
}

template <class Byte>
void describe(ucp_request_param_t& param, const BasicBuffer<Byte>& buffer) {
  static_assert(sizeof(iovec) == sizeof(ucp_dt_iov_t) &&
                offsetof(iovec, iov_len) == offsetof(ucp_dt_iov_t, length));
  describe(param, Access::type(buffer));
  // An empty list is sent as no bytes: UCX reads a list's first entry regardless.
  if (!Access::is_iov(buffer) || Access::count(buffer) == 0) return;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
  param.datatype = ucp_dt_make_iov();
}

/// Ok if the worker can do this. UCX built without parameter checks would crash instead.
inline Status admit(const WorkerState& worker, bool Features::*feature, MemoryType type,
                    Sink sink) {
  if (!(worker.features.*feature)) [[unlikely]] {
    return sink.refuse(errc::unsupported, feature_off);
  }
  if (type > MemoryType::host && !worker.context->supports(type)) [[unlikely]] {
    return sink.refuse(errc::unsupported, no_device_support);
  }
  return {};
}

inline Status admit(const EndpointState& endpoint, bool Features::*feature, MemoryType type,
                    Sink sink) {
  if (!endpoint.status.ok()) [[unlikely]] {
    return sink.refuse(endpoint.status, nullptr);
  }
  return admit(*endpoint.worker, feature, type, sink);
}

/// Makes a pending operation hold what it uses, and remember who waits for it.
inline void track(Operation& operation, Uses uses, Sink sink) {
  operation.endpoint = uses.endpoint;
  operation.key = uses.key;
  if (uses.endpoint != nullptr) ++uses.endpoint->users;
  if (uses.key != nullptr) ++uses.key->users;
  if (uses.memory != nullptr) operation.memory = *uses.memory;
  operation.completion = sink.completion;
  operation.previous = sink.previous;
  operation.held = sink.request != nullptr;
  if (sink.request != nullptr) Access::follow(*sink.request, operation);
  operation.worker->wake();
}

/// For what a UCP call has returned. Gives pending if UCX will call back later.
[[gnu::always_inline]] inline Status outcome_of(void* request, Operation& operation) {
  if (request == nullptr) return {};
  if (UCS_PTR_IS_ERR(request)) return to_errc(UCS_PTR_RAW_STATUS(request));
  if (!operation.outcome.status.pending()) {  // UCX called back from inside the call.
    ucp_request_free(request);
    return operation.outcome.status;
  }
  operation.request = request;
  return Status::in_progress();
}

/// Runs `call(param, operation)`.
template <class Call>
[[gnu::always_inline]] inline Status submit(Operation& operation, Call call) {
  operation.outcome.status = Status::in_progress();
  ucp_request_param_t param;  // UCX reads only the fields in the mask.
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  param.cb.send = on_sent;
  param.user_data = &operation;
  return outcome_of(call(param, operation), operation);
}

/// Starts an operation, under the worker's lock.
template <class Call>
[[gnu::always_inline]] inline Status post(WorkerState& worker, Uses uses, Sink sink, Call call) {
  Operation& operation = worker.acquire();
  const Status status = submit(operation, call);
  if (status.pending()) {
    track(operation, uses, sink);
    return status;
  }
  if (sink.previous != nullptr && status.ok()) *sink.previous = operation.outcome.value;
  if (sink.request != nullptr) {
    Access::settle(*sink.request, {status, operation.outcome.tag, operation.outcome.value});
  }
  worker.recycle(operation);
  return status;
}

/// The Request form of `start(state, sink)`.
template <class T, class State, class Start>
[[gnu::always_inline]] inline Request<T> as_request(const char* what,
                                                    const std::shared_ptr<State>& state,
                                                    Start start) {
  Request<T> request;
  Access::name(request, what);
  const Sink sink{.request = &request};
  if (state) [[likely]] {
    start(*state, sink);
    Access::keep_alive(request, state);
  } else {
    sink.refuse(errc::closed, empty_handle);
  }
  return request;
}

}  // namespace farpoint::ucp::detail
