#include "rendezvous/remote/calls.hpp"

#include <algorithm>
#include <climits>
#include <condition_variable>

#include "base/log.hpp"

namespace farpoint::rendezvous {

using namespace std::chrono_literals;

int Bounds::milliseconds_left() const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX));
}

Bounds Bounds::within(Duration longest) const {
  return {std::min(deadline, deadline_after(longest)), stop};
}

bool wait_across_outages(const Bounds& bounds, Duration timeout,
                         const std::function<bool()>& watch) {
  Deadline give_up = Deadline::max();
  Duration rest = 10ms;
  do {
    const Deadline start = Clock::now();
    try {
      if (watch()) return true;
      give_up = Deadline::max();
    } catch (const Error& error) {
      if (bounds.stop.stop_requested()) return false;
      if (error.code() != errc::unreachable && error.code() != errc::timed_out) throw;
      // A watch that lasted was served, so its end starts a new outage.
      if (error.code() == errc::unreachable && Clock::now() - start > timeout) {
        give_up = Deadline::max();
      }
      give_up = std::min(give_up, deadline_after(timeout));
      if (Clock::now() >= std::min(give_up, bounds.deadline)) throw;
      log::debug("a watch will be tried again: {}", error.what());
      pause(bounds, rest);
      rest = std::min<Duration>(rest * 2, 250ms);
    }
  } while (!bounds.stop.stop_requested() && Clock::now() < bounds.deadline);
  return false;
}

void pause(const Bounds& bounds, Duration length) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, bounds.stop, bounds.within(length).deadline,
                                           [] { return false; });
}

Store::Revision fingerprint(const std::vector<Store::Entry>& entries) {
  Store::Revision sum = 0;
  for (const Store::Entry& entry : entries) {
    sum += std::hash<std::string>()(fmt::format("{:x} {}", entry.revision, entry.key));
  }
  return sum;
}

std::string prefix_end(std::string prefix) {
  while (prefix.back() == '\xff') prefix.pop_back();
  prefix.back() = static_cast<char>(static_cast<unsigned char>(prefix.back()) + 1);
  return prefix;
}

}  // namespace farpoint::rendezvous
