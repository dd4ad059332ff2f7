#include "ucp/own_calls.hpp"

#include <pthread.h>

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "farpoint/base/time.hpp"

namespace farpoint::ucp::detail {
namespace {

constexpr int forking = -1;
constexpr std::chrono::microseconds fork_pause(50);

thread_local unsigned own_call_depth = 0;
std::atomic<int> threads_in_own_calls = 0;  // Or `forking`.

// The list is never destroyed, because a static worker may be destroyed during exit.
std::vector<const CallMark*>& all_marks() {
  static auto& marks = *new std::vector<const CallMark*>;
  return marks;
}

thread_local bool fork_excludes_calls = false;

// The wait is bounded, because the forking thread may hold a lock that one of the calls needs.
void before_fork() {
  const Deadline deadline = deadline_after(std::chrono::seconds(1));
  while (own_call_depth == 0 && Clock::now() < deadline) {
    int none = 0;
    fork_excludes_calls = threads_in_own_calls.compare_exchange_strong(none, forking);
    if (fork_excludes_calls) break;
    std::this_thread::sleep_for(fork_pause);
  }
  tables_mutex().lock();
}

void after_fork_in_parent() {
  tables_mutex().unlock();
  if (std::exchange(fork_excludes_calls, false)) threads_in_own_calls = 0;
}

void after_fork_in_child() {
  tables_mutex().unlock();
  fork_excludes_calls = false;
  threads_in_own_calls = own_call_depth == 0 ? 0 : 1;
}

// The calls that a fork waits for need the lock of base/fork.cpp, so `before_fork` must run before
// that file's handler takes it. Handlers that were registered later run first.
void watch_for_forks() {
  static const int registered =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  (void)registered;
}

}  // namespace

OwnCall::OwnCall() {
  if (own_call_depth++ != 0) return;
  watch_for_forks();
  for (;;) {
    int threads = threads_in_own_calls;
    if (threads == forking) {
      std::this_thread::sleep_for(fork_pause);
    } else if (threads_in_own_calls.compare_exchange_weak(threads, threads + 1)) {
      return;
    }
  }
}

OwnCall::~OwnCall() {
  if (--own_call_depth == 0) --threads_in_own_calls;
}

CallMark::CallMark() {
  const std::scoped_lock lock(tables_mutex());
  all_marks().push_back(this);
}

CallMark::~CallMark() {
  const std::scoped_lock lock(tables_mutex());
  std::erase(all_marks(), this);
}

bool in_own_call() {
  if (own_call_depth != 0) return true;
  const std::scoped_lock lock(tables_mutex());
  return std::ranges::any_of(all_marks(), &CallMark::is_on_this_thread);
}

std::mutex& tables_mutex() {
  static constinit std::mutex mutex;
  return mutex;
}

}  // namespace farpoint::ucp::detail
