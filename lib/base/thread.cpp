// The functions of system.hpp that concern threads.

#include <pthread.h>
#include <sys/mman.h>

#include <condition_variable>

#include "base/cgroup.hpp"
#include "base/format.hpp"
#include "base/memory_reserve.hpp"
#include "base/system.hpp"

namespace farpoint {
namespace {

bool has_room_for_stack() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  std::size_t size = 0;
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_destroy(&attributes);
  void* const stack =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  return stack != MAP_FAILED && munmap(stack, size) == 0;
}

}  // namespace

// pthread_create gives EAGAIN for every one of these limits.
Error thread_error(std::string_view what) {
  if (!has_room_for_stack()) return system_error(what, ENOMEM);
  if (const auto limit = exhausted_task_limit()) {
    return make_error(errc::resource_limit,
                      "{}: the control group's limit on threads (pids.max) is {}; raise the "
                      "container's limit on processes",
                      what, *limit);
  }
  return make_error(errc::resource_limit,
                    "{}: the limit on threads (RLIMIT_NPROC) is {}; raise it with `ulimit -u`, or "
                    "else kernel.threads-max",
                    what, soft_limit(RLIMIT_NPROC));
}

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalBlock block;
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      const UseReserve reserve;
      body();
    });
  } catch (const std::system_error&) {
    throw thread_error(fmt::format("cannot start the thread {}", name));
  }
}

void sleep_until(Deadline deadline, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, deadline, [] { return false; });
}

SignalBlock::SignalBlock() {
  sigset_t blocked;
  sigfillset(&blocked);
  // A fault that is blocked kills the process without running its handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
}

SignalBlock::~SignalBlock() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

}  // namespace farpoint
