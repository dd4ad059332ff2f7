#pragma once

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "farpoint/base/error.hpp"

namespace farpoint {

/// An owned file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// "`what`: why". For a limit it names the limit, its value and the cure.
Error system_error(std::string_view what, int number = errno);

/// Owns the result of a call that makes a descriptor, or throws `system_error(what)`.
Fd checked_fd(int fd, std::string_view what);

/// Throws `resource_limit` unless `count` more descriptors can be opened. UCX reports running out
/// of them vaguely, and at times by aborting.
void require_descriptors(unsigned count, std::string_view what);

/// The variable's value, or "" when it is not set.
std::string environment(const char* name);

/// From the kernel's generator; never zero.
std::uint64_t random_id();

/// A named thread that takes none of the program's signals.
std::thread start_thread(const char* name, std::function<void()> body);

/// Blocks the program's signals on this thread, and so on the threads that it starts meanwhile.
class SignalBlock {
 public:
  SignalBlock();
  SignalBlock(const SignalBlock&) = delete;
  SignalBlock& operator=(const SignalBlock&) = delete;
  ~SignalBlock();

 private:
  sigset_t previous_{};
};

}  // namespace farpoint
