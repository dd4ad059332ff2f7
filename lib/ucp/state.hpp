#pragma once

// What the handles point to. Nothing that a worker owns holds a handle to it, so a pending
// operation never keeps its worker alive; it counts as a user of its endpoint and key instead.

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
#include "ucp/errors.hpp"

namespace farpoint::ucp::detail {

ucs_memory_type_t to_native(MemoryType type);

struct ContextState {
  ContextState() = default;
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;
  ~ContextState();

  bool supports(MemoryType type) const {
    return type <= MemoryType::host || (memory_types & UCS_BIT(to_native(type))) != 0;
  }

  ucp_context_h native = nullptr;
  Features features;
  std::uint64_t memory_types = 0;
  std::size_t request_size = 0;
  TcpSegments tcp_segments;
  std::string tcp_families;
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

/// An operation that UCX has not finished, or a callback that waits its turn. Workers reuse them.
struct Operation {
  WorkerState* worker = nullptr;
  Operation* next = nullptr;  // In the free list or the callback queue.
  void* request = nullptr;    // Null until the UCP call has returned, and again at the end.
  Outcome outcome;

  EndpointState* endpoint = nullptr;
  KeyState* key = nullptr;
  std::shared_ptr<MemoryState> memory;

  Completion* completion = nullptr;
  std::uint64_t* previous = nullptr;
  Callback callback;
  bool held = false;  // By a Request.
};

/// All that UCX touches of an atomic. UCX 1.13 reads fields of its request that it has not set, so
/// that is ours to zero. It also never ends an atomic that was queued when the endpoint ended, so
/// the Operation must be able to end without it.
struct AtomicSlot {
  WorkerState* worker = nullptr;
  AtomicSlot* next = nullptr;      // In the free list.
  Operation* operation = nullptr;  // Only while it waits for this.
  bool posting = false;
  unsigned clean_for = 0;  // The form of atomic that can use `request` as it is, if any.
  ucs_status_t status = UCS_OK;
  std::uint64_t operand = 0;
  std::uint64_t reply = 0;
  std::vector<std::byte> request;
};

struct ActiveSlot {
  WorkerState* worker;
  ActiveHandler handler;
};

struct WorkerState {
  Operation& acquire() {
    if (free == nullptr) [[unlikely]] {
      grow();
    }
    return *std::exchange(free, free->next);
  }
  void recycle(Operation& operation) { operation.next = std::exchange(free, &operation); }
  void grow();

  /// Reports the end of a pending operation to whoever waits for it.
  void finish(Operation& operation, Status status);
  /// Ends the pending atomics of an endpoint that has failed or was closed by force.
  void end_atomics(const EndpointState& endpoint, Status status);
  /// Runs `task` at the end of a `progress`, outside UCX and the lock.
  void defer(std::function<void()> task);
  void enqueue(Operation& operation);
  unsigned progress() noexcept;
  /// There is new work that no event will announce.
  void wake() const {
    if (sleeping) [[unlikely]] {
      ucp_worker_signal(native);
    }
  }
  /// Ends what is pending, and deletes this.
  void destroy() noexcept;

  ucp_worker_h native = nullptr;
  std::unique_ptr<std::recursive_mutex> mutex;  // Only in `multi` mode. It guards all below.
  Features features;
  Operation* free = nullptr;
  Operation* first_ready = nullptr;
  Operation* last_ready = nullptr;
  std::size_t ready = 0;
  unsigned inside_ucx = 0;  // Depth of UCP calls that may call the user back.
  unsigned pins = 0;
  bool dropped = false;
  bool sleeping = false;
  std::deque<Operation> operations;
  std::deque<AtomicSlot> atomics;
  AtomicSlot* free_atomic = nullptr;
  std::map<unsigned, std::shared_ptr<ActiveSlot>> handlers;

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

/// A lock for calls that run the user's code, which may drop the worker's last handle. The worker
/// then ends with the last Pin.
class Pin {
 public:
  explicit Pin(WorkerState& worker) : worker_(worker) {
    lock();
    ++worker_.pins;
  }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() {
    const bool last = --worker_.pins == 0 && worker_.dropped;
    unlock();
    if (last) [[unlikely]] {
      worker_.destroy();
    }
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

/// Makes a UCP call from which handlers and Completions may run. It needs a Pin.
template <class Call>
auto enter_ucx(WorkerState& worker, Call call) {
  ++worker.inside_ucx;
  const auto result = call();
  --worker.inside_ucx;
  return result;
}

enum class AtomicLane { self, shared_memory, other };

struct EndpointState {
  void release() {
    if (--users == 0) delete this;
  }

  WorkerState* worker = nullptr;
  ucp_ep_h native = nullptr;
  Status status;
  unsigned users = 1;  // The handles together, and each pending operation or task.
  bool handles_errors = false;
  bool forced = false;
  std::optional<AtomicLane> atomic_lane;  // Looked up when first needed.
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

/// The library's way into the public classes.
struct Access {
  template <class Handle>
  static auto& state(Handle& handle) {
    return handle.state_;
  }

  template <class Byte>
  static MemoryType type(const BasicBuffer<Byte>& buffer) {
    return buffer.type_;
  }
  template <class Byte>
  static void* data(const BasicBuffer<Byte>& buffer) {
    return const_cast<void*>(buffer.data_);  // UCP has one iov type for both directions.
  }
  /// Bytes, or iov entries.
  template <class Byte>
  static std::size_t count(const BasicBuffer<Byte>& buffer) {
    return buffer.count_;
  }
  template <class Byte>
  static bool is_iov(const BasicBuffer<Byte>& buffer) {
    return buffer.iov_;
  }

  static void name(RequestBase& request, const char* what) { request.what_ = what; }
  static void settle(RequestBase& request, const Outcome& outcome, const char* why = nullptr) {
    request.outcome_ = outcome;
    request.why_ = why;
  }
  static void follow(RequestBase& request, Operation& operation) {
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

/// For set-up calls, which throw when given an empty handle.
template <class State>
State& require(const std::shared_ptr<State>& state, const char* kind) {
  if (!state) throw make_error(errc::closed, "this {} is empty: moved from, or never made", kind);
  return *state;
}

/// Completes `params` from `options`, and connects.
Endpoint make_endpoint(const std::shared_ptr<WorkerState>& worker, ucp_ep_params_t params,
                       EndpointOptions options, std::string_view what);

/// Logs the exception in flight, which came from the user's `source` and has nowhere to go.
void report_exception(const char* source) noexcept;

}  // namespace farpoint::ucp::detail
