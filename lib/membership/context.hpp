#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "base/backoff.hpp"
#include "farpoint/rendezvous/store.hpp"
#include "membership/directory.hpp"
#include "membership/probe.hpp"
#include "membership/store_threads.hpp"

namespace farpoint::detail {

using Failure = Directory::Failure;
using Ticket = Directory::Ticket;

/// A record may outlast its lease by this much. etcd rounds a lease up to whole seconds, at least
/// 2, and expires leases only twice a second.
inline constexpr Duration expiry_slack = std::chrono::seconds(3);

/// The state that the parts of a Directory share.
struct DirectoryContext {
  DirectoryContext(std::shared_ptr<Store> job_store, const NodeInfo& self, Duration lease_ttl)
      : store(std::move(job_store)),
        name(self.peer.name),
        incarnation(self.peer.incarnation),
        lease(lease_ttl),
        presence(self) {}

  /// The longest delay is short enough to notice within one lease that the store is back.
  Backoff backoff() const {
    return {std::chrono::milliseconds(10), std::min<Duration>(lease / 8, std::chrono::seconds(1))};
  }

  const std::shared_ptr<Store> store;
  const std::string name;
  const std::uint64_t incarnation;
  const Duration lease;
  OwnPresence presence;
  StoreThreads threads;
  TaskQueue reader{threads, "fp-lookup"};  // Runs single reads of the store.
  TaskQueue timers{threads, "fp-probe"};   // Runs deadlines, probes and events, but no store call.
  AddressCache addresses{threads};
};

/// Runs `action` and returns what it threw. A user's back end may throw any std::exception.
template <class Action>
Failure failure_of(Action&& action) {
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
