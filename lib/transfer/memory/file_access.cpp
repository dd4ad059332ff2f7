#include "transfer/memory/file_access.hpp"

#include <pthread.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <csetjmp>
#include <mutex>

namespace farpoint::detail {
namespace {

struct SigbusHandler {
  std::mutex mutex;
  unsigned users = 0;
  struct sigaction programs {};
  // Holds the sigjmp_buf of a thread that is in `attempt`. The first use of a thread_local may
  // allocate, which a signal handler must not.
  pthread_key_t recovery{};
};
constinit SigbusHandler sigbus;

void on_sigbus(int signal, siginfo_t* info, void* context) {
  auto* const recovery = static_cast<sigjmp_buf*>(pthread_getspecific(sigbus.recovery));
  // A positive code means a fault, and not a signal that somebody has sent.
  if (recovery != nullptr && info->si_code > 0) siglongjmp(*recovery, 1);
  const struct sigaction next = sigbus.programs;
  if ((next.sa_flags & SA_SIGINFO) != 0) {
    next.sa_sigaction(signal, info, context);
  } else if (next.sa_handler != SIG_DFL && next.sa_handler != SIG_IGN) {
    next.sa_handler(signal);
  } else if (next.sa_handler == SIG_DFL || info->si_code > 0) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

void restore_programs_handler() {
  struct sigaction current {};
  sigaction(SIGBUS, &sigbus.programs, &current);
  // The program may have set another meanwhile.
  if (current.sa_sigaction != on_sigbus) sigaction(SIGBUS, &current, nullptr);
}

[[gnu::constructor]] void set_up_sigbus() {
  pthread_key_create(&sigbus.recovery, nullptr);
  pthread_atfork([] { sigbus.mutex.lock(); }, [] { sigbus.mutex.unlock(); },
                 [] {
                   if (std::exchange(sigbus.users, 0) != 0) restore_programs_handler();
                   sigbus.mutex.unlock();
                 });
}

/// Returns whether the signal was blocked.
bool mask_sigbus(int how) {
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGBUS);
  pthread_sigmask(how, &signals, &before);
  return sigismember(&before, SIGBUS) == 1;
}

bool runs_without_fault(void (*touch)(void*), void* argument) {
  sigjmp_buf landing;
  // SA_NODEFER leaves the mask as it is, so there is none to save.
  if (sigsetjmp(landing, 0) != 0) {
    pthread_setspecific(sigbus.recovery, nullptr);
    return false;
  }
  pthread_setspecific(sigbus.recovery, &landing);
  touch(argument);
  pthread_setspecific(sigbus.recovery, nullptr);
  return true;
}

bool reaches(const Fd& file, std::uint64_t end) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 && std::cmp_greater_equal(status.st_size, end);
}

}  // namespace

void FileAccess::begin() {
  {
    const std::scoped_lock lock(sigbus.mutex);
    struct sigaction ours {};
    ours.sa_sigaction = on_sigbus;
    ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    if (sigbus.users++ == 0) sigaction(SIGBUS, &ours, &sigbus.programs);
  }
  // A fault that is blocked kills the process without running its handler.
  was_blocked_ = mask_sigbus(SIG_UNBLOCK);
}

void FileAccess::end() const {
  if (was_blocked_ == true) mask_sigbus(SIG_BLOCK);
  const std::scoped_lock lock(sigbus.mutex);
  if (--sigbus.users == 0) restore_programs_handler();
}

errc FileAccess::attempt(const Fd& file, std::uint64_t end, void (*touch)(void*), void* argument) {
  if (!was_blocked_) begin();
  const bool touched = runs_without_fault(touch, argument);
  // The rest of a file's last page raises no signal, but reads as zeros and loses what is written.
  if (!reaches(file, end)) return errc::out_of_bounds;
  if (touched) return {};
  // A file system keeps a little back, and allocates more than a page at a time.
  constexpr std::uint64_t nearly_full = std::uint64_t{4} << 20U;
  struct statvfs disk {};
  const bool full = fstatvfs(file.get(), &disk) == 0 && disk.f_bavail * disk.f_frsize < nearly_full;
  return full ? errc::resource_limit : errc::io_error;
}

}  // namespace farpoint::detail
