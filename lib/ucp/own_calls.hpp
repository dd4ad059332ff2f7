#pragma once

// Tells Farpoint's calls to UCX from those of another library in the process. UCX has one log and
// one async thread for all its users, and Farpoint must change neither for the others.

#include <atomic>
#include <mutex>

#include "base/fork.hpp"

namespace farpoint::ucp::detail {

/// Marks a slow call, such as one that sets something up, as Farpoint's. A `fork` on another thread
/// waits for its end, because it may hold one of UCX's global locks, which the child will need.
class OwnCall {
 public:
  OwnCall();
  OwnCall(const OwnCall&) = delete;
  OwnCall& operator=(const OwnCall&) = delete;
  ~OwnCall();
};

/// Marks the calls on one worker as Farpoint's, by holding the thread that is making them. A
/// `thread_local` would cost every put a function call in a shared library.
class CallMark {
 public:
  CallMark();
  CallMark(const CallMark&) = delete;
  CallMark& operator=(const CallMark&) = delete;
  ~CallMark();

  /// These two return the previous value, for `restore`. The caller holds the worker's lock.
  const void* set() const { return replace(__builtin_thread_pointer()); }
  const void* clear() const { return replace(nullptr); }
  void restore(const void* previous) const { thread_.store(previous, std::memory_order_relaxed); }

  /// Makes a call under the mark, which must not be set already.
  auto around(auto call) const {
    restore(__builtin_thread_pointer());
    const auto result = call();
    restore(nullptr);
    return result;
  }

  bool is_on_this_thread() const {
    return thread_.load(std::memory_order_relaxed) == __builtin_thread_pointer() &&
           generation_ == fork_generation();
  }

 private:
  const void* replace(const void* thread) const {
    const void* const previous = thread_.load(std::memory_order_relaxed);
    restore(thread);
    return previous;
  }

  mutable std::atomic<const void*> thread_ = nullptr;
  const unsigned generation_ = fork_generation();
};

/// Whether UCX is running on this thread because Farpoint has called it.
bool in_own_call();

/// Guards the process-wide tables of the thin layer. It is free in a child of `fork`. Its holder
/// takes no other lock, and does not call UCX.
std::mutex& tables_mutex();

}  // namespace farpoint::ucp::detail
