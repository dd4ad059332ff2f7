#include "ucp/compat/async_thread.hpp"

#include <pthread.h>

#include <array>
#include <optional>
#include <vector>

#include "base/log.hpp"
#include "base/system.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/own_calls.hpp"

extern "C" {
#include <ucs/sys/event_set.h>
}

namespace farpoint::ucp::compat {
namespace {

/// UCX's `ucs_async_ops_t`, whose header is not installed. Each timer counts as a user of the
/// thread, which starts with its first user and stops with its last.
struct ThreadOperations {
  std::array<void*, 7> for_contexts;
  int (*try_lock)(ucs_async_context_t*);
  void (*unlock)(ucs_async_context_t*);
  std::array<void*, 3> for_descriptors;
  ucs_status_t (*add_timer)(ucs_async_context_t*, int id, unsigned long interval);
  ucs_status_t (*remove_timer)(ucs_async_context_t*, int id);
};

const ThreadOperations* ucx_thread = nullptr;
const ThreadOperations* ucx_thread_with_mutex = nullptr;  // It serves under USE_MT_MUTEX=y.
void (*ucx_reset_handlers)() = nullptr;
void (*ucx_wake_thread)(void* pipe) = nullptr;
ucs_status_t (*ucx_dispatch)(int* ids, std::size_t count, ucs_event_set_types_t) = nullptr;

// Starting and stopping the thread

constexpr pthread_t no_thread{};

struct UnstartedThread {
  void* (*body)(void*);
  void* argument;
};

std::atomic<UnstartedThread*> unstarted = nullptr;
std::atomic<unsigned> thread_generation = 0;  // The process in which a thread may have started.
thread_local bool about_to_start = false;
thread_local bool stopping_parents_thread = false;

// In libucs, only the start of the async thread creates an event set.
ucs_status_t create_event_set(ucs_sys_event_set_t** set) {
  about_to_start = true;
  stopping_parents_thread = false;
  thread_generation = fork_generation();
  return ucs_event_set_create(set);
}

int create_thread(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                  void* argument) {
  const bool own = std::exchange(about_to_start, false) && detail::in_own_call();
  if (!own) return pthread_create(thread, attributes, body, argument);
  const SignalBlock block;
  if (pthread_create(thread, attributes, body, argument) == 0) return 0;
  *thread = no_thread;
  unstarted = new UnstartedThread{body, argument};
  return 0;
}

int name_thread(pthread_t thread, const char* name) {
  return thread == no_thread ? 0 : pthread_setname_np(thread, name);
}

int join_thread(pthread_t thread, void** result) {
  if (std::exchange(stopping_parents_thread, false)) return 0;
  if (thread != no_thread) return pthread_join(thread, result);
  // The body has been told to stop, so all that it does is close the thread's descriptors.
  const std::unique_ptr<UnstartedThread> missing(unstarted.exchange(nullptr));
  if (missing) missing->body(missing->argument);
  return 0;
}

// UCX calls this instead of joining if a thread of the child has got the id of the parent's.
int detach_thread(pthread_t thread) {
  return std::exchange(stopping_parents_thread, false) ? 0 : pthread_detach(thread);
}

void wake_thread(void* pipe) {
  if (!stopping_parents_thread) ucx_wake_thread(pipe);
}

/// Removes the thread's users until UCX stops it, without touching what the parent shares.
void forget_parents_thread() {
  constexpr int unused_id = -1;
  constexpr unsigned long never = 1UL << 50U;
  delete unstarted.exchange(nullptr);
  ucx_reset_handlers();
  stopping_parents_thread = true;
  // One more user makes sure that there is a thread. If UCX starts one now, the parent had none.
  if (ucx_thread->add_timer(nullptr, unused_id, never) == UCS_OK) {
    do {
      ucx_thread->remove_timer(nullptr, unused_id);
    } while (stopping_parents_thread);
  }
  stopping_parents_thread = false;
}

// Whose events the thread handles

std::vector<bool>& own_descriptors() {
  static auto& descriptors = *new std::vector<bool>;
  return descriptors;
}

ucs_status_t watch_descriptor(ucs_sys_event_set_t* set, int fd, ucs_event_set_types_t events,
                              void* data) {
  if (const bool own = detail::in_own_call(); fd >= 0) {
    const std::scoped_lock lock(detail::tables_mutex());
    if (std::cmp_greater_equal(fd, own_descriptors().size())) own_descriptors().resize(fd + 1);
    own_descriptors()[fd] = own;
  }
  return ucs_event_set_add(set, fd, events, data);
}

bool is_own_descriptor(int id) {
  const std::scoped_lock lock(detail::tables_mutex());
  return std::cmp_less(id, own_descriptors().size()) && own_descriptors()[id];
}

ucs_status_t dispatch(int* ids, std::size_t count, ucs_event_set_types_t events) {
  std::optional<detail::OwnCall> call;
  if (count == 1 && is_own_descriptor(*ids)) call.emplace();
  return ucx_dispatch(ids, count, events);
}

// The order matters: a replacement comes after those that it relies on.
bool redirect_thread_calls() {
  constexpr const char* library = "libucs.so";
  return find_symbol("ucs_async_thread_spinlock_ops", ucx_thread) &&
         find_symbol("ucs_async_thread_mutex_ops", ucx_thread_with_mutex) &&
         find_symbol("ucs_async_global_init", ucx_reset_handlers) &&
         find_symbol("ucs_async_pipe_push", ucx_wake_thread) &&
         find_symbol("ucs_async_dispatch_handlers", ucx_dispatch) &&
         redirect_import(library, "ucs_event_set_add", watch_descriptor) &&
         redirect_import(library, "ucs_async_dispatch_handlers", dispatch) &&
         redirect_import(library, "ucs_async_pipe_push", wake_thread) &&
         redirect_import(library, "pthread_setname_np", name_thread) &&
         redirect_import(library, "pthread_detach", detach_thread) &&
         redirect_import(library, "pthread_join", join_thread) &&
         redirect_import(library, "pthread_create", create_thread) &&
         redirect_import(library, "ucs_event_set_create", create_event_set);
}

const ThreadOperations& operations_for(ucs_async_mode_t mode) {
  return mode == UCS_ASYNC_MODE_THREAD_MUTEX ? *ucx_thread_with_mutex : *ucx_thread;
}

}  // namespace

bool AsyncLock::available() { return ucx_thread_with_mutex != nullptr; }

bool AsyncLock::try_lock() const { return operations_for(mode).try_lock(context) != 0; }

void AsyncLock::unlock() const { operations_for(mode).unlock(context); }

void prepare_async_thread() {
  static const bool redirected = [] {
    thread_generation = fork_generation();
    const bool done = redirect_thread_calls();
    if (!done)
      log::info("cannot redirect the calls of libucs.so, so a forked child cannot use UCX");
    return done;
  }();
  if (!redirected || thread_generation == fork_generation()) return;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (thread_generation == fork_generation()) return;
  forget_parents_thread();
  thread_generation = fork_generation();
}

void require_async_thread(std::string_view what) {
  if (unstarted != nullptr) throw thread_error(fmt::format("{}: cannot start UCX's thread", what));
}

}  // namespace farpoint::ucp::compat
