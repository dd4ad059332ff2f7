#include "rendezvous/remote/calls.hpp"

#include <algorithm>
#include <climits>

#include "base/backoff.hpp"
#include "base/log.hpp"
#include "base/system.hpp"

namespace farpoint::rendezvous {

using namespace std::chrono_literals;

namespace {

constinit thread_local Deadline end_of_whole_call = Deadline::max();

}  // namespace

WholeCall::WholeCall(Deadline deadline) : outer_(end_of_whole_call) {
  end_of_whole_call = std::min(outer_, deadline);
}

WholeCall::~WholeCall() { end_of_whole_call = outer_; }

CallLimits::CallLimits(Deadline latest, std::stop_token token)
    : deadline(std::min(latest, end_of_whole_call)), stop(std::move(token)) {}

int CallLimits::milliseconds_left() const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX));
}

CallLimits CallLimits::within(Duration longest) const {
  return {std::min(deadline, deadline_after(longest)), stop};
}

bool wait_across_outages(const CallLimits& limits, Duration timeout,
                         const std::function<bool()>& watch) {
  Deadline give_up = Deadline::max();
  Backoff backoff(10ms, 250ms);
  do {
    const Deadline start = Clock::now();
    try {
      if (watch()) return true;
      give_up = Deadline::max();
    } catch (const Error& error) {
      if (limits.stop.stop_requested()) return false;
      if (error.code() != errc::unreachable && error.code() != errc::timed_out) throw;
      // A watch that ran this long was connected, so its failure starts a new outage.
      if (error.code() == errc::unreachable && Clock::now() - start > timeout) {
        give_up = Deadline::max();
      }
      give_up = std::min(give_up, deadline_after(timeout));
      if (Clock::now() >= std::min(give_up, limits.deadline)) throw;
      log::debug("a watch will be tried again: {}", error.what());
      pause(limits, backoff.next());
    }
  } while (!limits.stop.stop_requested() && Clock::now() < limits.deadline);
  return false;
}

void pause(const CallLimits& limits, Duration length) {
  sleep_until(limits.within(length).deadline, limits.stop);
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
