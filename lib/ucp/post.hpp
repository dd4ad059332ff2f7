#pragma once

// The steps that start every operation. They are all inlined, so that an operation which completes
// immediately costs little more than its UCP call.

#include <cstddef>

#include "ucp/device_checks.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp::detail {

/// Who is told when an operation completes: a Request, a Completion or nobody.
struct Waiter {
  RequestBase* request = nullptr;
  Completion* completion = nullptr;
  std::uint64_t* previous = nullptr;  // Receives what an atomic fetched.

  /// Completes the operation without calling UCX. `why` goes into the error message.
  Status end_now(Status status, const char* why = nullptr) const {
    if (request != nullptr) Access::set_outcome(*request, {.status = status}, why);
    return status;
  }
};

/// The objects that an operation keeps alive while it is pending.
struct Dependencies {
  EndpointState* endpoint = nullptr;
  KeyState* key = nullptr;
  const std::shared_ptr<MemoryState>* memory = nullptr;
};

inline constexpr const char* empty_handle = "the handle is empty";
inline constexpr const char* feature_off = "the context was made without that feature";

void on_sent(void* request, ucs_status_t status, void* operation);
void on_bytes(void* request, ucs_status_t status, std::size_t size, void* operation);
void on_tag(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info, void* operation);

void on_adopted(void* request, ucs_status_t status, void* nothing);

/// Most short sends and puts complete inside their call, so the plain ones are posted with these
/// constant parameters and no Operation. If UCX returns a request or an error, `adopt` takes it.
inline constexpr ucp_request_param_t untyped_param = [] {
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK;
  param.cb.send = on_adopted;
  return param;
}();
inline constexpr ucp_request_param_t host_param = [] {
  ucp_request_param_t param = untyped_param;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.memory_type = UCS_MEMORY_TYPE_HOST;
  return param;
}();
Status adopt(void* request, const Dependencies& needs, RequestBase* handle, Completion* completion);

/// Returns one of those, or null if memory of that stated type needs `inspect`.
inline const ucp_request_param_t* plain_param(MemoryType type) {
  if (type == MemoryType::host) return &host_param;
  return type == MemoryType::detect && !driver_may_be_loaded() ? &untyped_param : nullptr;
}

inline void set_flags(ucp_request_param_t& param, std::uint32_t flags) {
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = flags;
}

inline void describe(ucp_request_param_t& param, MemoryType type) {
  if (type == MemoryType::detect) return;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.memory_type = to_native(type);
}

/// Returns the Memory that a buffer names, as a dependency of its operation.
const std::shared_ptr<MemoryState>* memory_of(const auto& buffer) {
  const Memory* const memory = Access::memory(buffer);
  return memory != nullptr ? &Access::state(*memory) : nullptr;
}

template <class Byte>
void describe(ucp_request_param_t& param, const BasicBuffer<Byte>& buffer) {
  static_assert(sizeof(iovec) == sizeof(ucp_dt_iov_t) &&
                offsetof(iovec, iov_len) == offsetof(ucp_dt_iov_t, length));
  describe(param, Access::type(buffer));
  // UCX reads the first entry even of an empty list, so that is passed as zero contiguous bytes.
  if (Access::count(buffer) == 0) return;
  if (Access::is_iov(buffer)) {
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = ucp_dt_make_iov();
  } else if (const auto* memory = memory_of(buffer); memory && (*memory)->context->new_protocols) {
    // The old protocols ignore the handle in most calls, and find it in the registration cache.
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    param.memh = (*memory)->native;
  }
}

inline Status check_not_inherited(const WorkerState& worker, const Waiter& waiter) {
  if (worker.inherited()) [[unlikely]]
    return waiter.end_now(errc::invalid_argument, made_before_fork);
  return {};
}

/// Refuses a message or an atomic that the endpoint has no protocol for.
inline Status check_protocols(const EndpointState& endpoint, const Waiter& waiter) {
  if (!endpoint.few_protocols) [[likely]]
    return {};
  return waiter.end_now(errc::unsupported,
                        "with ErrorHandling::failover, this UCX has only eager active messages, "
                        "puts and gets; use ErrorHandling::peer");
}

/// Checks the feature. A UCX built without parameter checks would crash.
inline Status check_usable(const WorkerState& worker, bool Features::*feature,
                           const Waiter& waiter) {
  if (const Status own = check_not_inherited(worker, waiter); !own.ok()) [[unlikely]]
    return own;
  if (!(worker.features.*feature)) [[unlikely]]
    return waiter.end_now(errc::unsupported, feature_off);
  return {};
}

inline Status check_usable(const EndpointState& endpoint, bool Features::*feature,
                           const Waiter& waiter) {
  if (!endpoint.status.ok() && !endpoint.inherited()) [[unlikely]]
    return waiter.end_now(endpoint.status);
  return check_usable(*endpoint.worker, feature, waiter);
}

constexpr bool within(std::uint64_t first, std::uint64_t size, RemoteRange range) {
  const std::uint64_t offset = first - range.address;
  return offset <= range.size && size <= range.size - offset;
}

inline bool contains(const MemoryState& memory, const void* data, std::size_t size) {
  return within(reinterpret_cast<std::uintptr_t>(data), size,
                {reinterpret_cast<std::uintptr_t>(memory.bytes.data()), memory.bytes.size()});
}

/// Whether an operation may use imported Memory. Any but a rendezvous copies with the CPU, in
/// whose address space those bytes are not.
enum class Imported { refused, allowed };

/// Checks that `memory` is of the worker's context and contains the buffer, and returns its type.
/// `count` is that of the bytes, or of the entries if `iov` is set.
Inspection inspect_registered(const WorkerState& worker, const Memory& memory, const void* data,
                              std::size_t count, bool iov, Imported imported);

/// Checks that UCX supports the buffer's memory, and gives the buffer the type of its Memory, or
/// of a CUDA allocation if it has none.
template <class Byte>
[[gnu::always_inline]] inline Status check_memory(WorkerState& worker, BasicBuffer<Byte>& buffer,
                                                  const Waiter& waiter,
                                                  Imported imported = Imported::refused) {
  if (const Memory* const memory = Access::memory(buffer)) [[unlikely]] {
    const Inspection found =
        inspect_registered(worker, *memory, Access::data(buffer), Access::count(buffer),
                           Access::is_iov(buffer), imported);
    if (!found.status.ok()) return waiter.end_now(found.status, found.why);
    Access::set_type(buffer, found.type);
  }
  if (!may_be_on_device(Access::type(buffer))) [[likely]]
    return {};
  const Inspection found = inspect(worker, Access::data(buffer), Access::count(buffer),
                                   Access::is_iov(buffer), Access::type(buffer));
  if (!found.status.ok()) return waiter.end_now(found.status, found.why);
  Access::set_type(buffer, found.type);
  return {};
}

/// Makes a pending operation hold its dependencies and remember its waiter.
inline void track(Operation& operation, Dependencies needs, const Waiter& waiter) {
  operation.endpoint = needs.endpoint;
  operation.key = needs.key;
  if (needs.endpoint != nullptr) ++needs.endpoint->users;
  if (needs.key != nullptr) ++needs.key->users;
  if (needs.key != nullptr && needs.key->flush_misses_copies) [[unlikely]]
    operation.worker->gpu_copies.started(operation);
  if (needs.memory != nullptr) operation.memory = *needs.memory;
  operation.cancelled = false;
  operation.completion = waiter.completion;
  operation.previous = waiter.previous;
  operation.has_handle = waiter.request != nullptr;
  if (waiter.request != nullptr) {
    Access::set_pending(*waiter.request, operation);
    ++holds_of(operation);
  }
  operation.worker->wake();
}

/// Converts the result of a UCP call. The Status is pending if UCX will call back later.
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

/// Runs `call(param, operation)`, which makes the UCP call, with the default callback in `param`.
template <class Call>
[[gnu::always_inline]] inline Status submit(Operation& operation, Call call) {
  operation.outcome.status = Status::in_progress();
  ucp_request_param_t param;  // UCX reads only the fields in the mask.
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  param.cb.send = on_sent;
  param.user_data = &operation;
  return outcome_of(call(param, operation), operation);
}

/// Starts an operation. The caller holds the worker's lock.
template <class Call>
[[gnu::always_inline]] inline Status post(WorkerState& worker, Dependencies needs,
                                          const Waiter& waiter, Call call) {
  Operation& operation = worker.acquire();
  const Status status = submit(operation, call);
  if (status.pending()) {
    track(operation, needs, waiter);
    return status;
  }
  if (waiter.previous != nullptr && status.ok()) *waiter.previous = operation.outcome.value;
  if (waiter.request != nullptr) {
    Access::set_outcome(*waiter.request, {status, operation.outcome.tag, operation.outcome.value});
  }
  worker.recycle(operation);
  return status;
}

/// Starts a flush or a graceful close, once the copies that UCX would not wait for have ended.
inline Status post_after_copies(WorkerState& worker, EndpointState* endpoint, const Waiter& waiter,
                                GpuCopies::Call call) {
  Operation& operation = worker.acquire();
  operation.outcome.status = Status::in_progress();
  track(operation, {.endpoint = endpoint}, waiter);
  worker.gpu_copies.hold(operation, call);
  return Status::in_progress();
}

/// Calls `start(*state, waiter)` with a new Request as the waiter, and returns that Request.
template <class T, class Pointer, class Start>
[[gnu::always_inline]] inline Request<T> as_request(const char* what, const Pointer& state,
                                                    Start start) {
  Request<T> request;
  Access::name(request, what);
  const Waiter waiter{.request = &request};
  if (state) [[likely]] {
    start(*state, waiter);
  } else {
    waiter.end_now(errc::closed, empty_handle);
  }
  return request;
}

}  // namespace farpoint::ucp::detail
