#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

/// What ends a call to a server early, with `timed_out` or `cancelled`.
struct Bounds {
  Deadline deadline;
  std::stop_token stop{};

  /// Rounded up, and at most what poll takes.
  int milliseconds_left() const;
  Bounds within(Duration longest) const;
};

/// The longest that a wait relies on one silent connection.
constexpr Duration longest_watch = std::chrono::seconds(30);

/// `Store::wait`, from a `watch` that returns true on a change and false when it should be called
/// again. A server that is away for less than `timeout` goes unnoticed.
bool wait_across_outages(const Bounds& bounds, Duration timeout,
                         const std::function<bool()>& watch);

/// Sleeps, unless the bounds end that first.
void pause(const Bounds& bounds, Duration length);

/// Stands for a listing's keys and revisions. As the listing's revision it holds across a server's
/// restart and compaction, which the server's own counters do not.
Store::Revision fingerprint(const std::vector<Store::Entry>& entries);

/// The first key after all those that start with `prefix`, whose first byte is not 0xff.
std::string prefix_end(std::string prefix);

/// Idle connections, so that threads do not wait for each other and seldom connect.
template <class Connection>
class Pool {
 public:
  /// Null when there is none.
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
