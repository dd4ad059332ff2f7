#include "transfer/target/inbox.hpp"

#include "base/format.hpp"
#include "base/log.hpp"
#include "base/memory_reserve.hpp"
#include "base/recycler.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

constexpr std::size_t max_unread_events = 4096;

Message describe(const InboxEntry& entry) { return {entry.usage->name, entry.tag, entry.size}; }

}  // namespace

class Inbox::NextNotification final : public Result<Notification>,
                                      public MatchQueue<InboxEntry>::Receiver {
 public:
  explicit NextNotification(Inbox& inbox) : inbox_(inbox) {
    consumes = true;
    posted = inbox.loop_.now();
  }

  Slot<Notification> get() const override {
    return Notification{entry_->usage->name, entry_->payload};
  }
  void cancel() override {
    inbox_.loop_.fail(*this, inbox_.loop_.cancellation("receive"));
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
    report = {.bytes = entry.payload.size(), .path = Path::carried};
    entry_ = std::move(entry);
    inbox_.loop_.finish(*this);
    return true;
  }

  Inbox& inbox_;
  std::optional<InboxEntry> entry_;
};

class Inbox::NextEvent final : public Result<PeerEvent>, public MatchQueue<Event>::Receiver {
 public:
  explicit NextEvent(Inbox& inbox) : inbox_(inbox) {
    consumes = true;
    posted = inbox.loop_.now();
  }

  void cancel() override {
    inbox_.loop_.fail(*this, inbox_.loop_.cancellation("receive"));
    inbox_.events_.remove_receiver(*this);
  }
  void abandon() override {
    if (!done()) {
      cancel();
    } else if (value) {
      const std::uint64_t incarnation = value->peer.incarnation;
      inbox_.events_.add_item({taken_, std::move(*value), incarnation});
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
    : Receiver(tag, mask), inbox_(inbox), into_(into) {
  consumes = true;
  posted = inbox.loop_.now();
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
  report = {.bytes = entry_->size, .path = Path::carried};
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
  if (const auto link = entry ? entry->link.lock() : nullptr) link->forget_pull(entry->id);
  inbox_.loop_.fail(*this, why);
  if (entry) inbox_.hold(messages, std::move(*entry));
}

void Receive::cancel() { give_up(inbox_.loop_.cancellation("receive")); }

void Receive::abandon() {
  if (!done()) {
    cancel();
  } else if (entry_ && !entry_->announced()) {
    inbox_.hold(messages, std::move(*entry_));
  }
}

// A long message exists only in the program's buffer. It may have arrived just after a wait gave
// up, and the buffer is then still borrowed.
void Receive::rescue() {
  if (!entry_ || !entry_->announced() || buffer_returned) return;
  try {
    entry_->payload = text_of(room());
    entry_->id = 0;
  } catch (const std::bad_alloc&) {
    const UseReserve reserve;
    log::warn("a dropped receive has consumed a message from {}: no memory to keep it",
              quote(entry_->usage->name));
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

void Inbox::deliver(MessageClass kind, InboxEntry&& entry) {
  entry.number = queues_[kind].next_number();
  delivering_ = true;
  hold(kind, std::move(entry));
  delivering_ = false;
}

void Inbox::hold(MessageClass kind, InboxEntry&& entry) {
  entry.usage->held[kind] += inbox_cost(entry.payload.size());
  bytes_ += entry.payload.size();
  if (entry.announced()) announcements_[{entry.link_id, entry.id}] = entry.number;
  queues_[kind].add_item(std::move(entry));
  update_readiness();
}

void Inbox::update_readiness() {
  notifications_ready_.set(queues_[notifications].size() != 0 || loop_.closed());
}

void Inbox::release(MessageClass kind, const InboxEntry& entry) {
  entry.usage->held[kind] -= inbox_cost(entry.payload.size());
  bytes_ -= entry.payload.size();
  if (entry.announced()) announcements_.erase({entry.link_id, entry.id});
  // The link that delivers an entry looks at its credit afterwards in any case.
  if (delivering_) return;
  if (const auto link = entry.usage->link.lock()) loop_.schedule(*link);
}

void Inbox::retract(std::uint64_t link_id, std::uint64_t id) {
  if (const auto found = announcements_.find({link_id, id}); found != announcements_.end())
    release(messages, queues_[messages].remove_item(found->second));
}

void Inbox::deliver(PeerEvent event) {
  // A peer that came and went unnoticed is left out, so a full queue grows only with the job.
  const std::uint64_t incarnation = event.peer.incarnation;
  if (event.kind != PeerEvent::Kind::joined && events_.size() >= max_unread_events) {
    if (const Event* const joined = events_.find_item(incarnation, UINT64_MAX)) {
      events_.remove_item(joined->number);
      return;
    }
  }
  events_.add_item({events_.next_number(), std::move(event), incarnation});
}

std::shared_ptr<Result<Notification>> Inbox::next_notification() {
  const auto state = std::allocate_shared<NextNotification>(Recycler<NextNotification>(), *this);
  queues_[notifications].add_receiver(state);
  update_readiness();
  return state;
}

std::size_t Inbox::take_notifications(std::vector<Notification>& into, std::size_t most) {
  MatchQueue<InboxEntry>& queue = queues_[notifications];
  for (; most != 0 && queue.size() != 0; --most) {
    InboxEntry& oldest = *queue.find_item(0, 0);
    // Allocate first, so that a failure loses no notification.
    into.push_back({oldest.usage->name, {}});
    release(notifications, oldest);
    into.back().payload = queue.remove_item(oldest.number).payload;
  }
  update_readiness();
  return queue.size();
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

std::optional<Message> Inbox::probe(std::uint64_t tag, std::uint64_t mask) {
  const InboxEntry* const entry = queues_[messages].find_item(tag, mask);
  return entry == nullptr ? std::nullopt : std::optional(describe(*entry));
}

void Inbox::cancel_all() {
  for (auto& queue : queues_) queue.cancel_all();
  events_.cancel_all();
  update_readiness();
}

}  // namespace farpoint::detail
