#pragma once

// The objects behind the public handles. Nothing that a worker owns holds a handle to the worker,
// so a pending operation never keeps it alive. An operation keeps its endpoint and its key alive
// through their `users` counts.

#include <ucp/api/ucp.h>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/format.hpp"
#include "farpoint/ucp/endpoint.hpp"
#include "ucp/compat/atomics.hpp"
#include "ucp/errors.hpp"
#include "ucp/resources.hpp"

namespace farpoint::ucp::detail {

/// `type` must not be `detect`, because the value of UCS_MEMORY_TYPE_UNKNOWN varies by version.
constexpr ucs_memory_type_t to_native(MemoryType type) {
  return static_cast<ucs_memory_type_t>(static_cast<int>(type) - 1);
}
static_assert(to_native(MemoryType::rocm_managed) == UCS_MEMORY_TYPE_ROCM_MANAGED);

struct ContextState {
  ~ContextState();

  bool supports(MemoryType type) const {
    return type <= MemoryType::host || (memory_types & UCS_BIT(to_native(type))) != 0;
  }

  ucp_context_h native = nullptr;
  Features features;
  std::uint64_t memory_types = 0;
  std::size_t request_size = 0;
  TcpSettings tcp;
  bool atomics_with_error_handling = true;
  std::atomic<bool> has_abandoned_operations = false;
};

struct MemoryState {
  MemoryState() = default;
  MemoryState(const MemoryState&) = delete;
  MemoryState& operator=(const MemoryState&) = delete;
  ~MemoryState();

  std::shared_ptr<ContextState> context;
  ucp_mem_h native = nullptr;
  std::span<std::byte> bytes;
  MemoryType type = MemoryType::host;
};

/// An operation that UCX has not completed, or a queued callback. Each worker has a pool of them.
struct Operation {
  WorkerState* worker = nullptr;
  Operation* next = nullptr;  // Links the free list or the callback queue.
  void* request = nullptr;    // UCX's request, from the UCP call's return until completion.
  Outcome outcome;

  EndpointState* endpoint = nullptr;
  KeyState* key = nullptr;
  std::shared_ptr<MemoryState> memory;

  Completion* completion = nullptr;
  std::uint64_t* previous = nullptr;
  Callback callback;
  bool has_handle = false;  // A Request refers to it, and will recycle it.
};

struct HandlerSlot {
  WorkerState* worker;
  ActiveHandler handler;
};

struct WorkerState {
  Operation& acquire() {
    if (free == nullptr) [[unlikely]]
      grow();
    return *std::exchange(free, free->next);
  }
  void recycle(Operation& operation) { operation.next = std::exchange(free, &operation); }
  void grow();

  /// Releases a pending operation's dependencies, and reports `status` to its waiter.
  void finish(Operation& operation, Status status);
  /// Completes the pending atomics of a failed or force-closed endpoint; see compat::AtomicSlot.
  void end_atomics(const EndpointState& endpoint, Status status);
  /// Runs `task` at the end of a `progress`, outside UCX and the lock.
  void defer(std::function<void()> task);
  void enqueue(Operation& operation);
  unsigned progress() noexcept;
  /// Wakes a sleeping thread, for new work that causes no event by itself.
  void wake() const {
    if (sleeping) [[unlikely]]
      ucp_worker_signal(native);
  }
  /// Cancels all pending operations, and deletes this object.
  void destroy() noexcept;

  ucp_worker_h native = nullptr;
  std::unique_ptr<std::recursive_mutex> mutex;  // Guards the members below in `multi` mode.
  Features features;
  Operation* free = nullptr;
  Operation* first_queued = nullptr;
  Operation* last_queued = nullptr;
  std::size_t queued = 0;   // The length of the callback queue.
  unsigned inside_ucx = 0;  // How many UCP calls that can run user code are on the stack.
  unsigned callback_locks = 0;
  bool dropped = false;  // The last handle is gone.
  bool sleeping = false;
  std::deque<Operation> operations;
  std::deque<compat::AtomicSlot> atomics;
  compat::AtomicSlot* free_atomic = nullptr;
  std::map<unsigned, std::shared_ptr<HandlerSlot>> handlers;

  std::shared_ptr<ContextState> context;
  std::weak_ptr<WorkerState> self;
  ThreadMode thread_mode = ThreadMode::single;
  void* user_data = nullptr;
  std::size_t max_active_header = 0;
  int event_fd = -1;
  std::thread thread;
  std::atomic<bool> stopping = false;
};

/// Holds the worker's lock, if it has one.
class Lock {
 public:
  explicit Lock(const WorkerState& worker) : mutex_(worker.mutex.get()) {
    if (mutex_ != nullptr) mutex_->lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (mutex_ != nullptr) mutex_->unlock();
  }

 private:
  std::recursive_mutex* mutex_;
};

/// The lock for calls that run user code, which may drop the worker's last handle. It delays the
/// worker's destruction until the last CallbackLock is gone.
class CallbackLock {
 public:
  explicit CallbackLock(WorkerState& worker) : worker_(worker) {
    lock();
    ++worker_.callback_locks;
  }
  CallbackLock(const CallbackLock&) = delete;
  CallbackLock& operator=(const CallbackLock&) = delete;
  ~CallbackLock() {
    const bool last = --worker_.callback_locks == 0 && worker_.dropped;
    unlock();
    if (last) [[unlikely]]
      worker_.destroy();
  }

  void lock() const {
    if (worker_.mutex) worker_.mutex->lock();
  }
  void unlock() const {
    if (worker_.mutex) worker_.mutex->unlock();
  }

 private:
  WorkerState& worker_;
};

/// Makes a UCP call that can run handlers and Completions. The caller holds a CallbackLock.
template <class Call>
auto enter_ucx(WorkerState& worker, Call call) {
  ++worker.inside_ucx;
  const auto result = call();
  --worker.inside_ucx;
  return result;
}

struct EndpointState {
  void release() {
    if (--users == 0) delete this;
  }

  WorkerState* worker = nullptr;
  ucp_ep_h native = nullptr;
  Status status;
  unsigned users = 1;  // One for all handles, plus one for each pending operation or task.
  bool handles_errors = false;
  bool closed_by_force = false;
  std::optional<compat::AtomicLane> atomic_lane;  // Looked up when first needed.
  std::function<void(std::error_code)> on_error;
};

struct KeyState {
  void release() {
    if (--users != 0) return;
    ucp_rkey_destroy(native);
    delete this;
  }

  const EndpointState* endpoint = nullptr;
  ucp_rkey_h native = nullptr;
  RemoteRange range;
  unsigned users = 1;
};

/// Gives the library access to the private members of the public classes.
struct Access {
  template <class Handle>
  static auto& state(Handle& handle) {
    return handle.state_;
  }

  static const ucp_ep* sender(const ActiveMessage& message) { return message.sender_; }
  static MemoryType type(const auto& buffer) { return buffer.type_; }
  /// The result is not const, since UCP has one iov type for both directions.
  static void* data(const auto& buffer) { return const_cast<void*>(buffer.data_); }
  /// The number of bytes, or of iov entries.
  static std::size_t count(const auto& buffer) { return buffer.count_; }
  static bool is_iov(const auto& buffer) { return buffer.iov_; }

  static void name(RequestBase& request, const char* what) { request.what_ = what; }
  static void set_outcome(RequestBase& request, const Outcome& outcome, const char* why = nullptr) {
    request.outcome_ = outcome;
    request.why_ = why;
  }
  static void set_pending(RequestBase& request, Operation& operation) {
    request.operation_ = &operation;
    request.outcome_.status = Status::in_progress();
  }
  template <class Owner>
  static void keep_alive(RequestBase& request, const std::shared_ptr<Owner>& owner) {
    if (request.operation_ != nullptr) request.owner_ = owner;
  }

  static ucs_status_t deliver(void* slot, const void* header, std::size_t header_size, void* data,
                              std::size_t size, const ucp_am_recv_param_t* param);
};

/// Returns the state behind a handle, or throws `closed` if the handle is empty.
template <class State>
State& require(const std::shared_ptr<State>& state, const char* kind) {
  if (!state) throw make_error(errc::closed, "this {} is empty: moved from, or never made", kind);
  return *state;
}

/// Adds `options` to `params`, and creates the endpoint.
Endpoint make_endpoint(const std::shared_ptr<WorkerState>& worker, ucp_ep_params_t params,
                       EndpointOptions options, std::string_view what);

/// Logs the current exception, which user code (`source`) threw where no caller can catch it.
void report_exception(const char* source) noexcept;

}  // namespace farpoint::ucp::detail
