// Helpers that fill and compare buffers and wait for requests. They throw when a check fails and do
// not use Catch2, so any thread or process may call them.
#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "farpoint/farpoint.hpp"
#include "support/util.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define FARPOINT_TEST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define FARPOINT_TEST_SANITIZED
#endif
#endif

namespace farpoint::test {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

/// A sanitizer has its own allocator, which hides how much memory the program uses.
#ifdef FARPOINT_TEST_SANITIZED
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

// NOLINTBEGIN(readability-identifier-naming): units.
inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
// NOLINTEND(readability-identifier-naming)

/// Longer than the timeout of any node in the tests, so a request that takes this long has hung.
inline constexpr Duration hang_limit = 40s;
inline const std::error_code ok{};

/// A pattern depends on its seed and not on its length, and does not repeat.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed);
Bytes pattern(std::size_t size, std::uint64_t seed);
bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed);
bool same(std::span<const std::byte> left, std::span<const std::byte> right);
std::size_t checksum(std::span<const std::byte> bytes);
void copy_to(std::span<std::byte> into, std::size_t offset, std::span<const std::byte> from);

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}
template <class T>
std::span<std::byte> writable_bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// Zeroed private memory that costs nothing until it is written. Copies share it.
class Pages {
 public:
  explicit Pages(std::size_t size);
  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(start_.get()), size_}; }
  /// The memory is unmapped when the last copy of this is destroyed, so a late access crashes.
  const std::shared_ptr<void>& keep_alive() const { return start_; }

 private:
  std::shared_ptr<void> start_;
  std::size_t size_;
};

void ensure(bool condition, const char* expectation);
/// Returns the Error that `action` throws, or one whose code is `ok` if it throws nothing.
Error thrown(const std::function<void()>& action);

/// Waits for the request, and returns its status.
template <class R>
std::error_code outcome(R&& request) {
  ensure(request.wait_for(scaled(hang_limit)), "the request ends");
  return request.status();
}
/// Waits for the request, and returns its value or throws its error.
template <class R>
auto result(R&& request) {
  outcome(request);
  return request.wait();
}
template <class R>
Error failure(R&& request) {
  return thrown([&] { result(request); });
}

/// Runs `body(0)` to `body(threads - 1)` at once, and throws what the first of them throws.
void in_parallel(std::size_t threads, const std::function<void(std::size_t)>& body);

/// Returns the number in an environment variable, or `fallback` if that is not set.
std::uint64_t env_number(const char* name, std::uint64_t fallback);

/// Collects this process's log for as long as it lives.
class LogLines {
 public:
  explicit LogLines(LogLevel level);
  LogLines(const LogLines&) = delete;
  LogLines& operator=(const LogLines&) = delete;
  ~LogLines();

  /// Counts the lines that contain `text`.
  std::size_t count(std::string_view text) const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> lines_;
};

}  // namespace farpoint::test
