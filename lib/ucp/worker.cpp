#include "farpoint/ucp/worker.hpp"

#include <poll.h>
#include <pthread.h>

#include <algorithm>

#include "ucp/compat/async_thread.hpp"
#include "ucp/compat/peer_death.hpp"
#include "ucp/post.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

unsigned event_bits(const WakeEvents& events) {
  const auto bit = [](bool wanted, unsigned value) { return wanted ? value : 0; };
  const unsigned kinds = bit(events.rma, UCP_WAKEUP_RMA) | bit(events.atomic, UCP_WAKEUP_AMO) |
                         bit(events.tag_send, UCP_WAKEUP_TAG_SEND) |
                         bit(events.tag_recv, UCP_WAKEUP_TAG_RECV) | bit(events.tx, UCP_WAKEUP_TX) |
                         bit(events.rx, UCP_WAKEUP_RX);
  const unsigned all = UCP_WAKEUP_RMA | UCP_WAKEUP_AMO | UCP_WAKEUP_TAG_SEND | UCP_WAKEUP_TAG_RECV |
                       UCP_WAKEUP_TX | UCP_WAKEUP_RX;
  return (kinds == 0 ? all : kinds) | bit(events.edge_triggered, UCP_WAKEUP_EDGE);
}

ucp_worker_params_t worker_params(const WorkerOptions& options, ThreadMode mode) {
  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_EVENTS |
                      UCP_WORKER_PARAM_FIELD_USER_DATA | UCP_WORKER_PARAM_FIELD_CLIENT_ID;
  params.client_id = options.client_id;
  params.thread_mode = mode == ThreadMode::single       ? UCS_THREAD_MODE_SINGLE
                       : mode == ThreadMode::serialized ? UCS_THREAD_MODE_SERIALIZED
                                                        : UCS_THREAD_MODE_MULTI;
  params.events = event_bits(options.events);
  params.user_data = options.user_data;
  params.name = options.name.c_str();
  if (!options.name.empty()) params.field_mask |= UCP_WORKER_PARAM_FIELD_NAME;
  for (const unsigned cpu : options.cpus) {
    if (cpu >= UCS_CPU_SETSIZE) {
      throw make_error(errc::invalid_argument, "CPU {} is past UCX's limit of {} CPUs", cpu,
                       UCS_CPU_SETSIZE);
    }
    params.field_mask |= UCP_WORKER_PARAM_FIELD_CPU_MASK;
    UCS_CPU_SET(cpu, &params.cpu_mask);
  }
  return params;
}

WorkerState& require_wakeup(const std::shared_ptr<WorkerState>& state) {
  WorkerState& worker = require(state, "Worker");
  if (!worker.features.wakeup) {
    throw Error(errc::unsupported, "a worker can sleep only if its context has the wakeup feature");
  }
  return worker;
}

/// Returns false if the worker has events or callbacks to handle first. The caller holds a
/// CallbackLock, because arming cuda_ipc can complete its copies.
bool try_arm(WorkerState& worker) {
  if (worker.queued != 0 || worker.gpu_copies.any_ready()) return false;
  const ucs_status_t status = enter_ucx(worker, [&] { return ucp_worker_arm(worker.native); });
  if (status == UCS_OK || status == UCS_ERR_BUSY) return status == UCS_OK;
  throw detail::ucx_error(status, "cannot arm a worker");
}

bool sleep(WorkerState& worker, Duration timeout) {
  {
    const CallbackLock lock(worker);
    if (!try_arm(worker)) return true;
    worker.sleeping = true;
  }
  // Verbs raise an event only for completions that arrive after arming, so poll once more.
  const bool busy = worker.progress() != 0;
  // `stopping` is read after arming, because arming consumes the signal that announces a stop.
  if (busy || worker.stopping) timeout = Duration::zero();
  const timespec limit = to_timespec(std::max(timeout, Duration::zero()));
  pollfd events{.fd = worker.event_fd, .events = POLLIN, .revents = 0};
  const int result = ppoll(&events, 1, timeout == Duration::max() ? nullptr : &limit, nullptr);
  const Lock lock(worker);
  worker.sleeping = false;
  return busy || result != 0;
}

void run_progress_thread(WorkerState& worker) {
  const CallbackLock lock(worker);
  --worker.callback_locks;  // Takes over the count that was added for this thread at its start.
  lock.unlock();
  // If a callback forks, this thread goes on in the child.
  while (!worker.stopping && !worker.inherited()) {
    if (worker.progress() != 0) continue;
    try {
      if (worker.features.wakeup) {
        sleep(worker, Duration::max());
      } else {
        std::this_thread::yield();
      }
    } catch (const Error&) {
      // A transport that cannot be armed can still be polled.
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  lock.lock();
}

void start_progress_thread(WorkerState& worker, const std::vector<unsigned>& cpus) {
  const Lock lock(worker);
  worker.thread = start_thread("fp-progress", [&worker] { run_progress_thread(worker); });
  ++worker.callback_locks;
  if (cpus.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
  if (pthread_setaffinity_np(worker.thread.native_handle(), sizeof set, &set) != 0) {
    throw Error(errc::invalid_argument,
                "this process may run on none of the worker's CPUs; `taskset -p` shows its own");
  }
}

Status flush_all(WorkerState& worker, Waiter waiter) {
  if (const Status own = check_not_inherited(worker, waiter); !own.ok()) return own;
  const Lock lock(worker);
  if (worker.gpu_copies.any_running()) [[unlikely]] {
    return post_after_copies(worker, nullptr, waiter,
                             [](WorkerState& held, EndpointState*, ucp_request_param_t& param) {
                               return ucp_worker_flush_nbx(held.native, &param);
                             });
  }
  return post(worker, {}, waiter, [&](ucp_request_param_t& param, Operation&) {
    return ucp_worker_flush_nbx(worker.native, &param);
  });
}

}  // namespace

void WorkerState::drop() noexcept {
  const CallbackLock lock(*this);
  dropped = true;
  if (!thread.joinable()) return;
  stopping = true;
  if (features.wakeup) ucp_worker_signal(native);
  // A callback cannot join the thread. The thread's own CallbackLock then destroys the worker.
  if (inside_ucx != 0 || thread.get_id() == std::this_thread::get_id()) return;
  lock.unlock();
  thread.join();
  lock.lock();
}

Worker::Worker(const Context& context, const WorkerOptions& options)
    : state_(new WorkerState, [](WorkerState* dropped) { let_go(*dropped, *dropped); }) {
  WorkerState& worker = *state_;
  worker.features = require(Access::state(context), "Context").features;
  worker.context = Access::state(context);
  worker.user_data = options.user_data;
  worker.thread_mode = options.progress_thread ? ThreadMode::multi : options.thread_mode;
  if (worker.context->supports(MemoryType::cuda) && compat::needs_one_gpu())
    worker.gpu = std::make_unique<compat::GpuScopes>(worker.context->gpu);
  // A Lock looks for a GPU only if there is a mutex, which saves other workers that test.
  if (worker.thread_mode == ThreadMode::multi || worker.gpu) {
    worker.mutex = std::make_unique<std::recursive_mutex>();
  } else {
    worker.plain_in = worker.generation;
  }
  const ucp_worker_params_t params = worker_params(options, worker.thread_mode);
  call_or_throw("cannot make a worker",
                [&] { return ucp_worker_create(context.native(), &params, &worker.native); });
  compat::require_async_thread("cannot make a worker");

  if (worker.features.active_messages) {
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
    ucp_worker_query(worker.native, &attributes);
    worker.max_active_header = attributes.max_am_header;
  }
  if (worker.features.wakeup) {
    call_or_throw("cannot get a worker's event descriptor",
                  [&] { return ucp_worker_get_efd(worker.native, &worker.event_fd); });
  }
  if (options.progress_thread) start_progress_thread(worker, options.cpus);
}

std::vector<std::byte> Worker::address() const {
  const WorkerState& worker = require(state_, "Worker");
  const Lock lock(worker);
  ucp_address_t* packed = nullptr;
  std::size_t size = 0;
  call_or_throw("cannot get a worker's address",
                [&] { return ucp_worker_get_address(worker.native, &packed, &size); });
  const auto* first = reinterpret_cast<const std::byte*>(packed);
  std::vector<std::byte> address(first, first + size);
  ucp_worker_release_address(worker.native, packed);
  return address;
}

Context Worker::context() const {
  Context context;
  Access::state(context) = require(state_, "Worker").context;
  return context;
}

ThreadMode Worker::thread_mode() const { return require(state_, "Worker").thread_mode; }

void* Worker::user_data() const { return require(state_, "Worker").user_data; }

std::size_t Worker::max_active_header() const {
  return require(state_, "Worker").max_active_header;
}

ucp_worker* Worker::native() const { return state_ ? state_->native : nullptr; }

Request<> Worker::flush() const { return as_request<void>("a worker's flush", state_, flush_all); }

Status Worker::flush(Completion& completion) const noexcept {
  return state_ ? flush_all(*state_, {.completion = &completion}) : errc::closed;
}

void Worker::fence() const {
  WorkerState& worker = require(state_, "Worker");
  const CallbackLock lock(worker);
  if (worker.gpu_copies.any_running() && worker.inside_ucx != 0) {
    throw make_error(errc::invalid_argument,
                     "a fence inside a handler or Completion cannot wait for the copies between "
                     "GPUs, as it must on UCX {}; use a flush",
                     version());
  }
  while (worker.gpu_copies.any_running()) {
    if (enter_ucx(worker, [&] { return compat::guarded_progress(worker.partial_messages); }) == 0)
      std::this_thread::yield();
  }
  worker.wake();  // That may have freed a flush that was held.
  const compat::ProgressGuard guard(&worker.partial_messages);  // A fence may progress the worker.
  const ucs_status_t status = enter_ucx(worker, [&] { return ucp_worker_fence(worker.native); });
  if (status != UCS_OK) throw detail::ucx_error(status, "a fence failed");
}

bool Worker::arm() const {
  WorkerState& worker = require_wakeup(state_);
  const CallbackLock lock(worker);
  return try_arm(worker);
}

int Worker::event_fd() const { return require_wakeup(state_).event_fd; }

bool Worker::wait(Duration timeout) const {
  const auto state = state_;  // A callback may drop this handle.
  return sleep(require_wakeup(state), timeout);
}

void Worker::signal() const {
  const ucs_status_t status = ucp_worker_signal(require_wakeup(state_).native);
  if (status != UCS_OK) throw detail::ucx_error(status, "cannot signal a worker");
}

}  // namespace farpoint::ucp
