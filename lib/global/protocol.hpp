#pragma once

#include <deque>

#include "global/home.hpp"
#include "global/session.hpp"

namespace farpoint::global::detail {

/// One member's part in a space's protocol: its Home, its Session with each member including
/// itself, and its Cache. It has no thread, socket or clock of its own, so a test can run it step
/// by step. Guarded by the node's lock.
class Protocol final : public farpoint::detail::Actor {
 public:
  struct Settings {
    Member self;
    std::vector<std::string> names;  // These describe the members in errors.
    std::byte* segment;
    Layout layout;
    std::uint64_t cache_bytes;
    Duration timeout;
  };

  Protocol(EventLoop& loop, Network& network, const Settings& settings);

  // These may be used without the lock, as their classes say.
  const Cache& cache() const { return cache_; }
  const Session& session(Member home) const { return sessions_[home - 1]; }

  /// Whoever uses these two must leave it to the loop to run this afterwards, which they arrange.
  Session& edit_session(Member home) {
    loop_.schedule(*this);
    return sessions_[home - 1];
  }
  Home& edit_home() {
    loop_.schedule(*this);
    return home_;
  }

  void submit(Member home, std::shared_ptr<Call> call);
  /// Makes all calls fail from now on.
  void fail(const Error& error);
  /// Tells the others that this member leaves, and uses the Network no more.
  void leave();

  const Session::Context& counts() const { return context_; }

 private:
  void run() override;
  void on_timer(Deadline now) override;
  void apply_departures();
  /// Returns whether this member has sent something to itself.
  bool send();

  EventLoop& loop_;
  Network& network_;
  const Member self_;
  const std::vector<std::string> names_;
  Cache cache_;
  Session::Context context_;
  std::deque<Session> sessions_;
  Home home_;
  std::uint64_t expelled_ = 0;
  Duration timer_ = Duration::max();
  bool left_ = false;
};

/// The error of every access by a member that has been expelled.
Error expelled_error();

}  // namespace farpoint::global::detail
