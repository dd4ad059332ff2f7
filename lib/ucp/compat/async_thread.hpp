#pragma once

// UCX has one async thread in a process, which accepts connections and handles devices' events for
// all workers. UCX aborts if it cannot start that thread, and after a fork it still counts on the
// parent's, whose epoll set and wake-up pipe the child shares.

#include <string_view>

extern "C" {
#include <ucs/async/async_fwd.h>
}

namespace farpoint::ucp::compat {

/// Must be called inside an OwnCall, before anything that may start the thread. In a child of
/// `fork`, it makes UCX forget the parent's thread, so that UCX starts one of its own.
void prepare_async_thread();

/// Throws `resource_limit` if UCX goes on without a thread that could not be started. The caller
/// must then destroy what it has just made, after which UCX can try again.
void require_async_thread(std::string_view what);

/// The recursive lock that keeps UCX's thread from handling the events of one worker.
struct AsyncLock {
  /// Whether the loaded UCX lets the other two be called.
  static bool available();
  bool try_lock() const;
  void unlock() const;

  ucs_async_mode_t mode = UCS_ASYNC_MODE_THREAD_SPINLOCK;
  ucs_async_context_t* context = nullptr;
};

}  // namespace farpoint::ucp::compat
