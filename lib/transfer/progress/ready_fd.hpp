#pragma once

#include <sys/eventfd.h>

#include "base/system.hpp"

namespace farpoint::detail {

/// A flag that a program can wait for with epoll. It costs no descriptor and no system call until
/// the program has asked for one. Its owner guards it.
class ReadyFd {
 public:
  bool is_open() const { return bool(fd_); }

  /// Returns the descriptor, which is readable while the flag is set. It may throw.
  int get() {
    if (!fd_) {
      fd_ = checked_fd(eventfd(ready_ ? 1 : 0, EFD_CLOEXEC | EFD_NONBLOCK),
                       "cannot make a descriptor to wait on");
    }
    return fd_.get();
  }

  void set(bool ready) {
    if (std::exchange(ready_, ready) == ready || !fd_) return;
    eventfd_t count = 0;
    ready ? eventfd_write(fd_.get(), 1) : eventfd_read(fd_.get(), &count);
  }

 private:
  Fd fd_;
  bool ready_ = false;
};

}  // namespace farpoint::detail
