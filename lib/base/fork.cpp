#include "base/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "base/format.hpp"

namespace farpoint {
namespace {

struct Descriptors {
  std::mutex mutex;  // Held across `fork`, so that the child sees a list that fits its descriptors.
  std::vector<bool> registered;
};

// The list is never destroyed, because static nodes close descriptors during exit.
Descriptors& descriptors() {
  static Descriptors& list = *new Descriptors;
  return list;
}

// Only async-signal-safe calls are allowed here.
void enter_child() {
  const int saved_errno = errno;
  forks_so_far.fetch_add(1, std::memory_order_relaxed);
  std::vector<bool>& registered = descriptors().registered;
  int placeholder = -1;
  for (int fd = 0; std::cmp_less(fd, registered.size()); ++fd) {
    if (!registered[fd]) continue;
    registered[fd] = false;
    if (placeholder < 0) {
      // Closing first makes room, even at the limit on descriptors.
      close(fd);
      const int opened = open("/", O_PATH | O_CLOEXEC);
      placeholder = opened == fd ? fd : dup3(opened, fd, O_CLOEXEC);
      if (opened != fd) close(opened);
    } else {
      dup3(placeholder, fd, O_CLOEXEC);
    }
  }
  descriptors().mutex.unlock();
  errno = saved_errno;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { descriptors().mutex.lock(); }, [] { descriptors().mutex.unlock(); },
                 enter_child);
}

}  // namespace

constinit std::atomic<unsigned> forks_so_far = 0;

Error inherited_error(std::string_view what) {
  return make_error(errc::invalid_argument,
                    "this {0} was made before a fork, and belongs to the parent process; make a "
                    "new {0} in the child",
                    what);
}

void close_in_child(int fd) {
  Descriptors& list = descriptors();
  const std::scoped_lock lock(list.mutex);
  if (std::cmp_greater_equal(fd, list.registered.size())) list.registered.resize(fd + 1);
  list.registered[fd] = true;
}

void keep_in_child(int fd) {
  Descriptors& list = descriptors();
  const std::scoped_lock lock(list.mutex);
  if (std::cmp_less(fd, list.registered.size())) list.registered[fd] = false;
}

}  // namespace farpoint
