// What the fault tests share: the cost of a process, background threads, and private namespaces.
#pragma once

#include <sys/resource.h>

#include <thread>

#include "node/fixture.hpp"

namespace farpoint::test {

/// What a process holds and has spent. Signed, so that a difference may be negative.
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

/// For checks, which can then print both sides.
double milliseconds(Duration duration);

/// `full`, or a tenth of it under a sanitizer and in the guest.
std::size_t repeats(std::size_t full);

/// Whether `code` is one with which a link that was up can end.
bool is_link_failure(std::error_code code);

/// Whether bytes move while the owner's process stands still.
bool one_sided(const Way& way);

/// The rows that have a second process, and those of them that notice its death by themselves.
inline constexpr const char* no_peer = "self";
inline constexpr const char* no_sign_of_death = "self,ud_v,ud_x";

/// Puts a pattern at the start of the segment, flushes, and throws unless a get brings it back.
void round_trip(const Endpoint& ep, const RemoteSegment& remote, std::size_t size,
                std::uint64_t seed, std::optional<Duration> timeout = {});
/// The same, by an actor that has opened a segment.
void round_trip(Actor& user, std::size_t size, std::uint64_t seed);

/// Makes an actor collect its log, and counts the lines that contain `text`.
void collect_log(Actor& actor, LogLevel level);
std::size_t logged(Actor& actor, const std::string& text);

/// Skips the test unless a command can run behind `prefix`.
Strings permitted(Strings prefix);

/// Runs `body(thread, stop)` on threads until destroyed. What one throws fails the test.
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
