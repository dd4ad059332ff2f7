#pragma once

// UCX has one async thread in a process, which accepts connections and handles devices' events for
// all workers. UCX aborts if it cannot start that thread, and after a fork it still counts on the
// parent's, whose epoll set and wake-up pipe the child shares.

#include <string_view>

namespace farpoint::ucp::compat {

/// Must be called inside an OwnCall, before anything that may start the thread. In a child of
/// `fork`, it makes UCX forget the parent's thread, so that UCX starts one of its own.
void prepare_async_thread();

/// Throws `resource_limit` if UCX goes on without a thread that could not be started. The caller
/// must then destroy what it has just made, after which UCX can try again.
void require_async_thread(std::string_view what);

}  // namespace farpoint::ucp::compat
