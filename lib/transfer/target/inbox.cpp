#include "transfer/target/inbox.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

Error cancelled() { return {errc::cancelled, "the receive was cancelled, or its node has ended"}; }

Message describe(const InboxEntry& entry) { return {entry.usage->name, entry.tag, entry.size}; }

}  // namespace

class Inbox::NextNotification final : public Result<Notification>,
                                      public MatchQueue<InboxEntry>::Receiver {
 public:
  explicit NextNotification(Inbox& inbox) : inbox_(inbox) { consumes = true; }

  Slot<Notification> get() const override {
    return Notification{entry_->usage->name, entry_->payload};
  }
  void cancel() override {
    inbox_.loop_.fail(*this, cancelled());
    inbox_.queues_[notifications].remove_receiver(*this);
  }
  void abandon() override {
    if (!done()) {
      cancel();
    } else if (entry_) {
      inbox_.hold(notifications, std::move(*entry_));
    }
  }

 private:
  bool take(InboxEntry& entry) override {
    inbox_.release(notifications, entry);
    entry_ = std::move(entry);
    inbox_.loop_.finish(*this);
    return true;
  }

  Inbox& inbox_;
  std::optional<InboxEntry> entry_;
};

class Inbox::NextEvent final : public Result<PeerEvent>, public MatchQueue<Event>::Receiver {
 public:
  explicit NextEvent(Inbox& inbox) : inbox_(inbox) { consumes = true; }

  void cancel() override {
    inbox_.loop_.fail(*this, cancelled());
    inbox_.events_.remove_receiver(*this);
  }
  void abandon() override {
    if (!done()) {
      cancel();
    } else if (value) {
      inbox_.events_.add_item({taken_, std::move(*value)});
    }
  }

 private:
  bool take(Event& event) override {
    taken_ = event.number;
    value = std::move(event.event);
    inbox_.loop_.finish(*this);
    return true;
  }

  Inbox& inbox_;
  std::uint64_t taken_ = 0;
};

Receive::Receive(Inbox& inbox, std::uint64_t tag, std::uint64_t mask, std::span<std::byte> into)
    : inbox_(inbox), tag_(tag), mask_(mask), into_(into) {
  consumes = true;
}

bool Receive::take(InboxEntry& entry) {
  if (entry.size > into_.size()) {
    inbox_.loop_.fail(*this, make_error(errc::truncated,
                                        "the message from {} has {} bytes and the buffer {}; it "
                                        "waits for a larger one, and `probe` gives its size",
                                        quote(entry.usage->name), entry.size, into_.size()));
    return false;
  }
  inbox_.release(messages, entry);
  entry_ = std::move(entry);
  if (!entry_->announced()) {
    std::ranges::copy(bytes_of_text(entry_->payload), into_.begin());
    filled();
  } else if (const auto link = entry_->link.lock(); !link || !link->pull(shared_from_this())) {
    lost();
  }
  return true;
}

void Receive::filled() {
  value = describe(*entry_);
  // A long message exists only in the program's buffer, so `abandon` cannot queue it again.
  if (entry_->announced()) entry_.reset();
  inbox_.loop_.finish(*this);
}

void Receive::lost() {
  const Error why = make_error(errc::peer_lost,
                               "the link from {} ended before its message with tag {} had arrived",
                               quote(entry_->usage->name), entry_->tag);
  entry_.reset();
  inbox_.loop_.fail(*this, why);
}

void Receive::retracted() {
  entry_.reset();
  inbox_.queues_[messages].add_receiver(shared_from_this());
}

void Receive::give_up(const Error& why) {
  const auto self = shared_from_this();
  std::optional<InboxEntry> entry = std::exchange(entry_, std::nullopt);
  inbox_.queues_[messages].remove_receiver(*this);
  if (const auto link = entry ? entry->link.lock() : nullptr) link->forget_pull(*this);
  inbox_.loop_.fail(*this, why);
  if (entry) inbox_.hold(messages, std::move(*entry));
}

void Receive::cancel() { give_up(cancelled()); }

void Receive::abandon() {
  if (!done()) {
    cancel();
  } else if (entry_) {
    inbox_.hold(messages, std::move(*entry_));
  }
}

std::shared_ptr<SenderUsage> Inbox::usage(const std::string& name) {
  if (senders_.size() >= sweep_at_) {
    std::erase_if(senders_, [](const auto& each) { return each.second.expired(); });
    sweep_at_ = 2 * senders_.size() + 16;
  }
  std::weak_ptr<SenderUsage>& known = senders_[name];
  std::shared_ptr<SenderUsage> usage = known.lock();
  if (!usage) {
    known = usage = std::make_shared<SenderUsage>();
    usage->name = name;
  }
  return usage;
}

void Inbox::deliver(MessageClass kind, InboxEntry entry) {
  entry.number = queues_[kind].next_number();
  hold(kind, std::move(entry));
}

void Inbox::hold(MessageClass kind, InboxEntry entry) {
  entry.usage->held[kind] += inbox_cost(entry.payload.size());
  queues_[kind].add_item(std::move(entry));
}

void Inbox::release(MessageClass kind, const InboxEntry& entry) {
  entry.usage->held[kind] -= inbox_cost(entry.payload.size());
  if (const auto link = entry.usage->link.lock()) loop_.schedule(*link);
}

void Inbox::retract(const MessageSource& link, std::uint64_t id) {
  const auto entry = queues_[messages].remove_item(
      [&](const InboxEntry& each) { return each.id == id && each.link.lock().get() == &link; });
  if (entry) release(messages, *entry);
}

void Inbox::deliver(PeerEvent event) {
  events_.add_item({events_.next_number(), std::move(event)});
}

std::shared_ptr<Result<Notification>> Inbox::next_notification() {
  const auto state = std::make_shared<NextNotification>(*this);
  queues_[notifications].add_receiver(state);
  return state;
}

std::shared_ptr<Result<PeerEvent>> Inbox::next_peer_event() {
  const auto state = std::make_shared<NextEvent>(*this);
  events_.add_receiver(state);
  return state;
}

std::shared_ptr<Result<Message>> Inbox::receive(std::uint64_t tag, std::uint64_t mask,
                                                std::span<std::byte> into) {
  const auto state = std::make_shared<Receive>(*this, tag, mask, into);
  queues_[messages].add_receiver(state);
  return state;
}

std::optional<Message> Inbox::probe(std::uint64_t tag, std::uint64_t mask) const {
  for (const InboxEntry& entry : queues_[messages].items()) {
    if (((entry.tag ^ tag) & mask) == 0) return describe(entry);
  }
  return std::nullopt;
}

void Inbox::cancel_all() {
  for (auto& queue : queues_) queue.cancel_all();
  events_.cancel_all();
}

}  // namespace farpoint::detail
