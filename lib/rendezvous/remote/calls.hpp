#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

/// The deadline and stop token of a call to a server. They end it with `timed_out` or `cancelled`.
struct CallLimits {
  /// Takes the deadline of this thread's `WholeCall` instead, if that is earlier.
  CallLimits(Deadline latest, std::stop_token token = {});

  Deadline deadline;
  std::stop_token stop;

  /// The time left, rounded up and clamped for poll.
  int milliseconds_left() const;
  CallLimits within(Duration longest) const;
};

/// While it exists, all requests of this thread share one deadline, however many a call needs.
class WholeCall {
 public:
  explicit WholeCall(Deadline deadline);
  WholeCall(const WholeCall&) = delete;
  WholeCall& operator=(const WholeCall&) = delete;
  ~WholeCall();

 private:
  Deadline outer_;
};

/// A wait reconnects after this long without news, in case its connection is dead.
constexpr Duration longest_watch = std::chrono::seconds(30);

/// Implements `Store::wait` by calling `watch` until it returns true for a change. It retries
/// through an outage of the server that is shorter than `timeout`.
bool wait_across_outages(const CallLimits& limits, Duration timeout,
                         const std::function<bool()>& watch);

/// Sleeps for `length`, or until the deadline or the stop.
void pause(const CallLimits& limits, Duration length);

/// Hashes the keys and revisions of a listing, for use as the listing's revision. Unlike a server's
/// own counter, the hash stays valid across restarts and compaction.
Store::Revision fingerprint(const std::vector<Store::Entry>& entries);

/// Returns the first key after all that start with `prefix`, whose first byte must not be 0xff.
std::string prefix_end(std::string prefix);

/// Keeps idle connections, so that each concurrent call has its own and seldom has to connect.
template <class Connection>
class Pool {
 public:
  /// Returns null if no connection is idle.
  std::unique_ptr<Connection> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return nullptr;
    auto connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  void give_back(std::unique_ptr<Connection> connection) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < most_idle) idle_.push_back(std::move(connection));
  }

 private:
  static constexpr std::size_t most_idle = 4;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace farpoint::rendezvous
