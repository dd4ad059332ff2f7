#pragma once

#include <array>
#include <map>

#include "farpoint/transfer/stats.hpp"
#include "transfer/progress/event_loop.hpp"
#include "transfer/progress/ready_fd.hpp"
#include "transfer/target/match_queue.hpp"
#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

class Inbox;
class Receive;

/// What a Receive needs of the link that has announced a long message.
class MessageSource {
 public:
  /// Asks the sender for the message. Returns false if the link has ended.
  virtual bool pull(std::shared_ptr<Receive> receive) = 0;
  virtual void forget_pull(std::uint64_t message_id) = 0;

 protected:
  ~MessageSource() = default;
};

/// The credit that one sender's unread entries use. It is kept by name, so it survives a reconnect.
struct SenderUsage {
  std::string name;
  std::array<std::int64_t, message_classes> held{};
  std::weak_ptr<Actor> link;  // The sender's newest link, which grants the credit.
};

/// A notification, a short message, or the announcement of a long one.
struct InboxEntry {
  bool announced() const { return id != 0; }

  std::uint64_t number = 0;
  std::shared_ptr<SenderUsage> usage;
  std::uint64_t tag = 0;
  std::string payload;
  std::uint64_t size = 0;
  std::uint64_t id = 0;
  std::weak_ptr<MessageSource> link;
  std::uint64_t link_id = 0;
};

/// A tagged receive. For a long message, the link fills the buffer and then reports the outcome.
class Receive final : public Result<Message>,
                      public MatchQueue<InboxEntry>::Receiver,
                      public std::enable_shared_from_this<Receive> {
 public:
  Receive(Inbox& inbox, std::uint64_t tag, std::uint64_t mask, std::span<std::byte> into);

  /// The part of the buffer that the message fills.
  std::span<std::byte> room() const { return into_.first(entry_->size); }
  std::uint64_t message_id() const { return entry_->id; }

  void filled();
  /// Fails, because the sender's link ended before the whole message arrived.
  void lost();
  /// Waits for another message, because the sender has given up the matched one.
  void retracted();
  /// Fails, and leaves the message for the next receive.
  void give_up(const Error& why);

  void cancel() override;
  void abandon() override;
  void rescue() override;

 private:
  bool take(InboxEntry& entry) override;

  Inbox& inbox_;
  std::span<std::byte> into_;
  std::optional<InboxEntry> entry_;
};

/// Unread notifications, messages and peer events, and their receives. Guarded by the node's lock.
class Inbox {
 public:
  explicit Inbox(EventLoop& loop) : loop_(loop) {}

  std::shared_ptr<SenderUsage> usage(const std::string& name);
  void deliver(MessageClass kind, InboxEntry&& entry);
  void retract(std::uint64_t link_id, std::uint64_t id);
  void deliver(PeerEvent event);

  std::shared_ptr<Result<Notification>> next_notification();
  /// Appends up to `most` unread notifications, and returns how many are left.
  std::size_t take_notifications(std::vector<Notification>& into, std::size_t most);
  /// Set while notifications are unread, and once the node is closed.
  ReadyFd& notifications_ready() { return notifications_ready_; }
  std::shared_ptr<Result<PeerEvent>> next_peer_event();
  std::shared_ptr<Result<Message>> receive(std::uint64_t tag, std::uint64_t mask,
                                           std::span<std::byte> into);
  std::optional<Message> probe(std::uint64_t tag, std::uint64_t mask);
  void cancel_all();
  Stats::Inbox depth() const {
    return {queues_[notifications].size(), queues_[messages].size(), events_.size(), bytes_};
  }

 private:
  friend Receive;
  class NextNotification;
  class NextEvent;
  struct Event {
    std::uint64_t number = 0;
    PeerEvent event;
    std::uint64_t tag = 0;  // The peer's incarnation.
  };

  void hold(MessageClass kind, InboxEntry&& entry);
  void release(MessageClass kind, const InboxEntry& entry);
  void update_readiness();

  EventLoop& loop_;
  ReadyFd notifications_ready_;
  std::array<MatchQueue<InboxEntry>, message_classes> queues_;
  MatchQueue<Event> events_;
  // The number of each announcement that is queued, by its link and its id.
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> announcements_;
  std::map<std::string, std::weak_ptr<SenderUsage>> senders_;
  std::size_t sweep_at_ = 0;
  std::uint64_t bytes_ = 0;
  bool delivering_ = false;
};

}  // namespace farpoint::detail
