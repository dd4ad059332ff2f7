#pragma once

#include "node/connector.hpp"

namespace farpoint::detail {

/// Returns how to dial the node of that record.
DialTarget dial_target(const NodeInfo& self, const NodeInfo& peer, Secret secret);

/// Finds one peer and tries links to it, on behalf of all the requests that wait for it. It goes by
/// the peer's card, else by its record in the store, else by a connection that the peer has made,
/// else by reading the name as an address. It retries, so the peer may start or restart meanwhile.
/// Guarded by the node's lock.
class PendingConnect final : public Actor {
 public:
  PendingConnect(Connector& connector, std::string name);

  void begin();
  /// Fails that waiter as soon as the peer turns out to be absent. The others go on waiting.
  void check_presence(std::uint64_t waiter);
  void forget(std::uint64_t waiter);
  void end(const std::shared_ptr<Link>& link, const std::optional<Error>& error);
  Error timeout_error(Duration timeout) const;

  bool owns(const Link& link) const { return link_.get() == &link; }
  void link_has_changed();
  void peer_has_dialled();
  void card_has_come();

  std::map<std::uint64_t, Connector::Callback> waiters;

 private:
  /// The evidence for one waiter of `check_presence`. What was learnt before it came may be stale,
  /// so it reads the store for itself, and counts only the attempts that began after it.
  struct PresenceCheck {
    std::uint64_t earlier_attempts = 0;
    std::optional<Directory::Ticket> read{};
    bool unlisted = false;
  };

  void fail_absent_waiters();
  Error absence_error() const;
  bool address_is_guessed() const;
  void look_up();
  void on_record(std::optional<NodeInfo> record, const Directory::Failure& failure);
  void attempt();
  std::shared_ptr<Connection> find_connection() const;
  void dial(DialTarget target);
  void dialled(std::shared_ptr<Connection> connection);
  void start_link(std::shared_ptr<Connection> connection);
  void attempt_failed(const Error& error);
  void ask_to_be_dialled();
  void give_up_attempt();
  void on_timer(Deadline now) override;
  Error cannot_connect(const Error& why) const;
  Secret token() const { return {Credential::token, engine_.token()}; }

  Connector& connector_;
  Engine& engine_;
  Reactor& reactor_;
  Directory* const directory_;
  const std::string name_;
  std::optional<NodeAddress> address_;  // Set if the name can be read as an address.
  std::optional<NodeInfo> record_;
  bool by_card_ = false;

  std::optional<Directory::Ticket> look_up_;
  std::optional<Error> store_failure_;
  bool answered_ = false;
  bool watching_ = false;
  std::optional<Directory::Ticket> dial_request_;

  std::shared_ptr<Dial> dial_;
  std::shared_ptr<Link> link_;
  std::weak_ptr<Connection> reused_;  // Set if the attempt took a connection that was there.
  std::optional<Error> failure_;      // That of the last attempt.
  Backoff backoff_{std::chrono::milliseconds(10), std::chrono::milliseconds(500)};
  Deadline retry_at_ = Deadline::max();
  bool ended_ = false;

  std::map<std::uint64_t, PresenceCheck> checks_;  // By waiter.
  std::uint64_t attempts_ = 0;
  std::uint64_t last_failed_attempt_ = 0;
};

}  // namespace farpoint::detail
