#pragma once

#include <array>
#include <map>

#include "transfer/target/match_queue.hpp"
#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

class IncomingLink;
class Inbox;

/// What one sender's unread mail costs. It goes by name, so connecting again buys no new credit.
struct Account {
  std::string name;
  std::array<std::int64_t, mail_kinds> held{};
  std::weak_ptr<Actor> link;  // The newest, which grants the credit.
};

/// A notification, a short message, or the announcement of a long one.
struct Letter {
  bool announced() const { return id != 0; }

  std::uint64_t number = 0;
  std::shared_ptr<Account> account;
  std::uint64_t tag = 0;
  std::string payload;
  std::uint64_t size = 0;
  std::uint64_t id = 0;
  std::weak_ptr<IncomingLink> link;
};

/// A tagged receive. A long message's link fills its buffer, and then tells it the outcome.
class Receive final : public Result<Message>,
                      public Exchange<Letter>::Taker,
                      public std::enable_shared_from_this<Receive> {
 public:
  Receive(Inbox& inbox, std::uint64_t tag, std::uint64_t mask, std::span<std::byte> into);

  /// As long as the message.
  std::span<std::byte> room() const { return into_.first(letter_->size); }
  std::uint64_t message_id() const { return letter_->id; }

  void filled();
  /// The message is gone with its sender.
  void lost();
  /// The sender has taken the message back, so this waits for another.
  void retracted();
  /// Fails, and leaves the message for the next receive.
  void give_up(const Error& why);

  void cancel() override;
  void abandon() override;

 private:
  bool wants(const Letter& letter) const override { return ((letter.tag ^ tag_) & mask_) == 0; }
  bool take(Letter& letter) override;

  Inbox& inbox_;
  std::uint64_t tag_;
  std::uint64_t mask_;
  std::span<std::byte> into_;
  std::optional<Letter> letter_;
};

/// What has arrived for the program, and its receives that wait. Guarded by the node's lock.
class Inbox {
 public:
  explicit Inbox(Reactor& reactor) : reactor_(reactor) {}

  std::shared_ptr<Account> account(const std::string& name);
  void deliver(Mail kind, Letter letter);
  void retract(const IncomingLink& link, std::uint64_t id);
  void deliver(PeerEvent event);

  std::shared_ptr<Result<Notification>> next_notification();
  std::shared_ptr<Result<PeerEvent>> next_peer_event();
  std::shared_ptr<Result<Message>> receive(std::uint64_t tag, std::uint64_t mask,
                                           std::span<std::byte> into);
  std::optional<Message> probe(std::uint64_t tag, std::uint64_t mask) const;
  void cancel_all();

 private:
  friend Receive;
  class NextNotification;
  class NextEvent;
  struct Event {
    std::uint64_t number = 0;
    PeerEvent event;
  };

  void hold(Mail kind, Letter letter);
  void release(Mail kind, const Letter& letter);

  Reactor& reactor_;
  std::array<Exchange<Letter>, mail_kinds> mail_;
  Exchange<Event> events_;
  std::map<std::string, std::weak_ptr<Account>> accounts_;
  std::size_t sweep_at_ = 0;
};

}  // namespace farpoint::detail
