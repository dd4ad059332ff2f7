#pragma once

// The objects behind the public handles. Nothing that a worker owns holds a handle to the worker,
// so a pending operation never keeps it alive. An operation keeps its endpoint and its key alive
// through their `users` counts.
//
// A worker and an endpoint also count their `holds`: one for all copies of the handle, and one for
// each Request or other object of the user's that needs them open. The worker's lock guards that
// count, because copying a shared_ptr would cost each message two atomic instructions.
//
// An object that a child of `fork` has `inherited` shares its connections and memory with the
// parent, and may be halfway through a change. The child neither uses nor destroys it.

#include <ucp/api/ucp.h>

#include <atomic>
#include <climits>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/fork.hpp"
#include "base/format.hpp"
#include "farpoint/ucp/endpoint.hpp"
#include "ucp/compat/atomics.hpp"
#include "ucp/compat/cuda.hpp"
#include "ucp/compat/partial_messages.hpp"
#include "ucp/errors.hpp"
#include "ucp/gpu_copies.hpp"
#include "ucp/own_calls.hpp"
#include "ucp/resources.hpp"

namespace farpoint::ucp::detail {

/// `type` must not be `detect`, because the value of UCS_MEMORY_TYPE_UNKNOWN varies by version.
constexpr ucs_memory_type_t to_native(MemoryType type) {
  return static_cast<ucs_memory_type_t>(static_cast<int>(type) - 1);
}
static_assert(to_native(MemoryType::rocm_managed) == UCS_MEMORY_TYPE_ROCM_MANAGED);

struct ContextState {
  ~ContextState();

  bool inherited() const { return generation != fork_generation(); }
  bool supports(MemoryType type) const {
    return type <= MemoryType::host || (memory_types & UCS_BIT(to_native(type))) != 0;
  }

  ucp_context_h native = nullptr;
  const unsigned generation = fork_generation();
  Features features;
  std::uint64_t memory_types = 0;
  std::size_t request_size = 0;
  TcpSettings tcp;
  bool new_protocols = false;  // PROTO_ENABLE is on.
  bool atomics_with_error_handling = true;
  compat::GpuChoice gpu;
  std::atomic<bool> has_abandoned_operations = false;
};

/// A `plain_in` that is no `fork_generation`. Where a call needs neither a lock nor a GPU, that
/// field has the worker's generation, so that one comparison rules out those and a fork.
inline constexpr unsigned never_plain = UINT_MAX;

struct MemoryState {
  MemoryState() = default;
  MemoryState(const MemoryState&) = delete;
  MemoryState& operator=(const MemoryState&) = delete;
  ~MemoryState();

  bool inherited() const { return context->inherited(); }

  std::shared_ptr<ContextState> context;
  ucp_mem_h native = nullptr;
  std::span<std::byte> bytes;
  MemoryType type = MemoryType::host;
  std::optional<int> gpu;  // Where CUDA memory lies.
  bool imported = false;
  const ContextState* plain_for = nullptr;  // The context, if this is the process's host memory.
  ucp_request_param_t plain_param{};        // For a put or get of such memory; see `adopt`.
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
  std::uint64_t gpu_copy = 0;  // Its number in GpuCopies, or 0.

  Completion* completion = nullptr;
  std::uint64_t* previous = nullptr;
  Callback callback;
  bool has_handle = false;  // A Request refers to it, and will recycle it.
  bool cancelled = false;   // Farpoint has asked UCX to cancel it.
};

struct HandlerSlot {
  WorkerState* worker;
  ActiveHandler handler;
};

struct WorkerState {
  bool inherited() const { return generation != fork_generation(); }
  bool is_plain() const { return plain_in == fork_generation(); }
  Operation& acquire() {
    if (free == nullptr) [[unlikely]]
      grow();
    return *std::exchange(free, free->next);
  }
  void recycle(Operation& operation) { operation.next = std::exchange(free, &operation); }
  [[gnu::noinline]] void grow();

  /// Releases a pending operation's dependencies, and reports `status` to its waiter.
  void finish(Operation& operation, Status status);
  /// Asks UCX to cancel a pending operation, which it does only for an unmatched tag receive.
  void cancel(Operation& operation) const;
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
  /// Follows the end of the last hold. It destroys the worker, now or when its callbacks return.
  void drop() noexcept;
  /// Cancels all pending operations, and deletes this object.
  void destroy() noexcept;

  ucp_worker_h native = nullptr;
  std::unique_ptr<std::recursive_mutex> mutex;  // Guards the members below in `multi` mode.
  CallMark mark;
  std::unique_ptr<compat::GpuScopes> gpu;  // Null unless UCX has CUDA and `needs_one_gpu`.
  const unsigned generation = fork_generation();
  unsigned plain_in = never_plain;
  Features features;
  Operation* free = nullptr;
  Operation* first_queued = nullptr;
  Operation* last_queued = nullptr;
  std::size_t queued = 0;   // The length of the callback queue.
  unsigned inside_ucx = 0;  // How many UCP calls that can run user code are on the stack.
  unsigned callback_locks = 0;
  unsigned holds = 1;
  bool dropped = false;  // The last hold is gone.
  bool sleeping = false;
  bool hinted_at_modes = false;
  std::uint64_t receives = 0;  // How many messages, or pieces of streams, it has received.
  std::deque<Operation> operations;
  std::deque<compat::AtomicSlot> atomics;
  compat::AtomicSlot* free_atomic = nullptr;
  std::map<unsigned, std::shared_ptr<HandlerSlot>> handlers;
  compat::PartialMessages partial_messages{native};
  GpuCopies gpu_copies;

  std::shared_ptr<ContextState> context;
  ThreadMode thread_mode = ThreadMode::single;
  void* user_data = nullptr;
  std::size_t max_active_header = 0;
  int event_fd = -1;
  std::thread thread;
  std::atomic<bool> stopping = false;
};

/// Holds the lock of a worker that is not inherited, if it has one. It is enough for code that does
/// not call UCX.
class StateLock {
 public:
  explicit StateLock(const WorkerState& worker) : mutex_(worker.mutex.get()) {
    if (mutex_ != nullptr) mutex_->lock();
  }
  StateLock(const StateLock&) = delete;
  StateLock& operator=(const StateLock&) = delete;
  ~StateLock() {
    if (mutex_ != nullptr) mutex_->unlock();
  }

 private:
  std::recursive_mutex* mutex_;
};

/// Holds the worker's lock, if it has one, and marks the calls to UCX meanwhile as Farpoint's. It
/// also makes the worker's GPU current, if it has one.
class Lock {
 public:
  explicit Lock(const WorkerState& worker) : worker_(worker), mutex_(worker.mutex.get()) {
    // A thread that the child does not have may hold the mutex.
    if (mutex_ != nullptr && worker.inherited()) [[unlikely]]
      mutex_ = nullptr;
    lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { unlock(); }

  void lock() {
    if (mutex_ != nullptr) {
      mutex_->lock();
      if (worker_.gpu) worker_.gpu->enter();
    }
    previous_mark_ = worker_.mark.set();
  }
  void unlock() {
    worker_.mark.restore(previous_mark_);
    if (mutex_ == nullptr) return;
    if (worker_.gpu) worker_.gpu->leave();
    mutex_->unlock();
  }

 private:
  const WorkerState& worker_;
  std::recursive_mutex* mutex_;
  const void* previous_mark_ = nullptr;
};

/// The lock for calls that run user code, which may drop the worker's last handle. It delays the
/// worker's destruction until the last CallbackLock is gone.
class CallbackLock {
 public:
  explicit CallbackLock(WorkerState& worker) : destroyer_{worker}, lock_(worker) {
    ++worker.callback_locks;
  }
  CallbackLock(const CallbackLock&) = delete;
  CallbackLock& operator=(const CallbackLock&) = delete;
  ~CallbackLock() {
    destroyer_.due = --destroyer_.worker.callback_locks == 0 && destroyer_.worker.dropped;
  }

  void lock() const { lock_.lock(); }
  void unlock() const { lock_.unlock(); }

 private:
  /// It is the first member, so that it acts after the unlocking.
  struct Destroyer {  // NOLINT(cppcoreguidelines-special-member-functions)
    ~Destroyer() {
      if (due && !worker.inherited()) [[unlikely]]
        worker.destroy();
    }
    WorkerState& worker;
    bool due = false;
  };

  Destroyer destroyer_;
  mutable Lock lock_;
};

/// Runs the user's code from inside UCX. The calls that it makes to UCX itself are not Farpoint's.
template <class Call>
void call_user(const WorkerState& worker, Call call) noexcept {
  const void* const mark = worker.mark.clear();
  call();
  worker.mark.restore(mark);
  if (worker.gpu && !worker.inherited()) [[unlikely]]
    worker.gpu->refresh();
}

/// Makes a UCP call that can run handlers and Completions. The caller holds a CallbackLock.
template <class Call>
auto enter_ucx(WorkerState& worker, Call call) {
  ++worker.inside_ucx;
  const auto result = call();
  --worker.inside_ucx;
  return result;
}

struct EndpointState {
  bool inherited() const { return worker->inherited(); }
  bool is_plain() const { return plain_in.load(std::memory_order_relaxed) == fork_generation(); }
  bool handles_errors() const { return error_handling != ErrorHandling::none; }
  void release() {
    if (--users == 0) delete this;
  }
  void end_with(Status end) {
    status = end;
    plain_in = never_plain;
  }
  /// Follows the end of the last hold. It closes the endpoint, and lets go of the worker.
  void drop() noexcept;

  WorkerState* worker = nullptr;
  ucp_ep_h native = nullptr;
  Status status;
  std::atomic<unsigned> plain_in = never_plain;  // The worker's, for as long as `status` is ok.
  bool plain_tags = false;                       // It can send tagged messages.
  bool few_protocols = false;                    // See compat::has_few_protocols.
  unsigned holds = 1;
  unsigned users = 1;          // One for all holds, plus one for each pending operation or task.
  std::size_t gpu_copies = 0;  // How many of the worker's GpuCopies are this endpoint's.
  std::uint64_t receives_before = 0;  // The worker's `receives` when the endpoint was made.
  ErrorHandling error_handling = ErrorHandling::none;
  bool closed_by_force = false;
  std::optional<compat::AtomicLane> atomic_lane;  // Looked up when first needed.
  std::function<void(std::error_code)> on_error;
};

/// Returns the count to which the Request of an operation adds.
inline unsigned& holds_of(const Operation& operation) {
  return operation.endpoint != nullptr ? operation.endpoint->holds : operation.worker->holds;
}

/// Ends one hold on `held`, which is `worker` or one of its endpoints.
template <class State>
void let_go(const WorkerState& worker, State& held) noexcept {
  if (worker.inherited()) return;
  if (const StateLock lock(worker); --held.holds != 0) return;
  held.drop();
}

struct KeyState {
  bool inherited() const { return endpoint->inherited(); }
  void release() {
    if (--users != 0) return;
    ucp_rkey_destroy(native);
    delete this;
  }

  EndpointState* endpoint = nullptr;
  ucp_rkey_h native = nullptr;
  RemoteRange range;
  unsigned users = 1;
  const EndpointState* plain_on =
      nullptr;                 // The endpoint, if it has RMA and the memory is the host's.
  bool plain_atomics = false;  // An atomic of 8 bytes has passed the checks that never change.
  bool on_gpu = false;         // The peer's memory is CUDA's. The fields below matter only then.
  bool flush_misses_copies = false;
  bool nic_does_rma = false;
  bool nic_does_atomics = false;
  std::uint64_t domains = 0;
};

/// Gives the library access to the private members of the public classes.
struct Access {
  template <class Handle>
  static auto& state(Handle& handle) {
    return handle.state_;
  }

  static const ucp_ep* sender(const ActiveMessage& message) { return message.sender_; }
  static MemoryType type(const auto& buffer) { return buffer.type_; }
  static const Memory* memory(const auto& buffer) { return buffer.memory_; }
  static void set_type(auto& buffer, MemoryType type) { buffer.type_ = type; }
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

  static Status poll_in_general(RequestBase& request);

  static ucs_status_t deliver(void* slot, const void* header, std::size_t header_size, void* data,
                              std::size_t size, const ucp_am_recv_param_t* param);
};

/// Returns the state behind a handle, or throws `closed` if the handle is empty. It also throws if
/// the handle was inherited.
template <class State>
State& require(const std::shared_ptr<State>& state, const char* kind) {
  if (!state) throw make_error(errc::closed, "this {} is empty: moved from, or never made", kind);
  if (state->inherited()) throw inherited_error(kind);
  return *state;
}

/// Why a call on an inherited handle gives `invalid_argument`.
inline constexpr const char* made_before_fork =
    "the handle was made before a fork, and belongs to the parent process; make a new Context in "
    "the child";

/// Adds `options` to `params`, and creates the endpoint.
Endpoint make_endpoint(WorkerState& worker, ucp_ep_params_t params, EndpointOptions options,
                       std::string_view what);

/// Logs the current exception, which user code (`source`) threw where no caller can catch it.
void report_exception(const char* source) noexcept;

}  // namespace farpoint::ucp::detail
