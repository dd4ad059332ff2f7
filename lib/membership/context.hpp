#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "farpoint/rendezvous/store.hpp"
#include "membership/crew.hpp"
#include "membership/presence.hpp"

namespace farpoint::detail {

/// What the parts of a directory share.
struct DirectoryContext {
  using Failure = std::optional<Error>;

  DirectoryContext(std::shared_ptr<Store> its_store, const NodeInfo& self, Duration its_lease,
                   const std::vector<std::string>& interfaces)
      : store(std::move(its_store)),
        name(self.peer.name),
        incarnation(self.peer.incarnation),
        lease(its_lease),
        beacon(self, interfaces) {}

  /// Short enough to notice within a lease that the store is back.
  Backoff backoff() const {
    return Backoff(std::min<Duration>(lease / 8, std::chrono::seconds(1)));
  }

  const std::shared_ptr<Store> store;
  const std::string name;
  const std::uint64_t incarnation;
  const Duration lease;
  Beacon beacon;
  Crew crew;
  Strand reader{crew, "fp-lookup"};  // Single reads of the store.
  Strand clock{crew, "fp-probe"};    // Deadlines, probes and events. It never calls the store.
};

/// What `action` threw, if anything. A user's back end may throw any exception.
template <class Action>
std::optional<Error> failure_of(Action&& action) {
  try {
    std::forward<Action>(action)();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(errc::io_error, error.what());
  }
}

}  // namespace farpoint::detail
