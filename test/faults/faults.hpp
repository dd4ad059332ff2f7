// What the fault tests share: a process's resource usage, background threads and namespaces.
#pragma once

#include <sys/resource.h>

#include <thread>

#include "node/fixture.hpp"

namespace farpoint::test {

/// The resources that a process uses. The fields are signed, so that a difference may be negative.
struct Usage {
  std::int64_t memory = 0;  ///< Resident bytes, private and shared.
  std::int64_t address_space = 0;
  std::int64_t descriptors = 0;
  std::int64_t mappings = 0;
  Duration cpu{};
};

Usage usage_of(pid_t pid);
Usage operator-(const Usage& after, const Usage& before);
std::string describe(const Usage& usage);

/// Sets a soft limit of this process; `RLIM_INFINITY` stands for the hard one.
void set_limit(decltype(RLIMIT_NOFILE) resource, rlim_t value);

/// Catch2 can print this when a comparison fails.
double milliseconds(Duration duration);

/// Returns `full`, or a tenth of it under a sanitizer and in the guest.
std::size_t repeats(std::size_t full);

/// Whether `code` is an error with which a link can fail.
bool is_link_failure(std::error_code code);

/// Whether puts and gets complete while the owner's process is stopped.
bool one_sided(const Variant& variant);

/// Rows for `.except`. `self` has no second process, and on ud only a timeout shows a peer's death.
inline constexpr const char* self_row = "self";
inline constexpr const char* self_and_ud_rows = "self,ud_v,ud_x";

/// Puts a pattern at the start of the segment, flushes, and throws unless a get brings it back.
void round_trip(const Endpoint& ep, const RemoteSegment& remote, std::size_t size,
                std::uint64_t seed, std::optional<Duration> timeout = {});
/// The same, from a process that has opened a segment.
void round_trip(NodeProcess& user, std::size_t size, std::uint64_t seed);

/// `collect_log` makes a process keep its log, and `logged` counts the lines that contain `text`.
void collect_log(NodeProcess& process, LogLevel level);
std::size_t logged(NodeProcess& process, const std::string& text);

/// Returns `prefix`, such as `unshare --ipc`, or skips the test if it cannot run a command here.
Strings permitted(Strings prefix);

/// Runs `body(thread, stop)` on threads until destroyed. An exception fails the test.
class Background {
 public:
  Background(std::size_t threads,
             const std::function<void(std::size_t, const std::stop_token&)>& body);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

 private:
  std::vector<std::jthread> threads_;
};

}  // namespace farpoint::test
