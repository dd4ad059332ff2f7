#include "rendezvous/remote/lookup.hpp"

#include <condition_variable>

#include "base/format.hpp"
#include "base/system.hpp"

namespace farpoint::rendezvous {
namespace {

struct LookupOutcome {
  std::mutex mutex;
  std::condition_variable_any changed;
  bool ended = false;  // The fields below may be read once this is set.
  std::vector<IpAddress> addresses;
  std::exception_ptr failure;
};

}  // namespace

std::vector<IpAddress> look_up(std::function<std::vector<IpAddress>()> lookup,
                               std::string_view what, const CallLimits& limits) {
  // Nothing interrupts getaddrinfo, so it runs on a thread that the caller can leave behind.
  const auto outcome = std::make_shared<LookupOutcome>();
  start_thread("fp-lookup", [outcome, lookup = std::move(lookup)] {
    try {
      outcome->addresses = lookup();
    } catch (...) {
      outcome->failure = std::current_exception();
    }
    const std::scoped_lock lock(outcome->mutex);
    outcome->ended = true;
    outcome->changed.notify_one();
  }).detach();

  std::unique_lock lock(outcome->mutex);
  if (!outcome->changed.wait_until(lock, limits.stop, limits.deadline,
                                   [&] { return outcome->ended; })) {
    if (limits.stop.stop_requested()) throw make_error(errc::cancelled, "{}: it was stopped", what);
    throw make_error(errc::timed_out, "{}: no name server answered in time", what);
  }
  if (outcome->failure) std::rethrow_exception(std::exchange(outcome->failure, nullptr));
  return std::move(outcome->addresses);
}

}  // namespace farpoint::rendezvous
