#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "farpoint/base/error.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint {

/// An owned file descriptor. A child of `fork` does not inherit it: see `close_in_child`.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd);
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

template <auto release>
struct Deleter {
  void operator()(auto* object) const { release(object); }
};
/// An owned object of a C library, which the function `release` frees.
template <class T, auto release>
using Owned = std::unique_ptr<T, Deleter<release>>;

/// Returns one of this process's resource limits, for a message.
std::string soft_limit(decltype(RLIMIT_NOFILE) resource);

/// Makes an Error from an errno. For a resource limit it gives the limit and how to raise it.
Error system_error(std::string_view what, int number = errno);

/// Owns the result of a call that makes a descriptor, or throws `system_error(what)`.
Fd checked_fd(int fd, std::string_view what);

/// Throws `resource_limit` unless `count` more descriptors can be opened. UCX reports running out
/// of them vaguely, and at times by aborting.
void require_descriptors(unsigned count, std::string_view what);

/// Returns the variable's value, or "" if it is not set.
std::string environment(const char* name);

inline timespec to_timespec(Duration duration) {
  constexpr std::chrono::seconds second(1);
  return {.tv_sec = duration / second, .tv_nsec = (duration % second).count()};
}

/// Returns a random number from the kernel, never zero.
std::uint64_t random_id();

/// Says which limit has just kept a thread from starting, and how to raise it.
Error thread_error(std::string_view what);

/// Starts a named thread that receives none of the application's signals, and may use the memory
/// reserve. Throws `thread_error`.
std::thread start_thread(const char* name, std::function<void()> body);

/// Sleeps until the deadline or a stop request, whichever comes first.
void sleep_until(Deadline deadline, const std::stop_token& stop);

/// Blocks the application's signals on this thread, and so on the threads that it starts meanwhile.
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
