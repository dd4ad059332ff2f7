#pragma once

// What Farpoint does in a child of `fork`. The child has none of the parent's threads, a lock may
// be held there for ever, and the sockets and shared memory are still the parent's.

#include <atomic>
#include <string_view>

#include "farpoint/base/error.hpp"

namespace farpoint {

[[gnu::visibility("hidden")]] extern std::atomic<unsigned> forks_so_far;

/// Goes up by one in every child. An object that was made under another value is inherited, so it
/// must be neither used nor torn down. Unlike `getpid`, this costs one load.
inline unsigned fork_generation() { return forks_so_far.load(std::memory_order_relaxed); }

/// What a call on an inherited object throws. `what` is its kind, such as "node".
Error inherited_error(std::string_view what);

/// Takes the descriptor away from every later child, so that none keeps a connection, a port or a
/// lock alive. In the child its number stays taken, by a descriptor on which every call fails.
/// Every `Fd` is registered in this way.
void close_in_child(int fd);
/// Undoes `close_in_child`. Call it before the descriptor is closed.
void keep_in_child(int fd);

}  // namespace farpoint
