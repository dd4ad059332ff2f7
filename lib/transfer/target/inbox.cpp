#include "transfer/target/inbox.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {
namespace {

Error cancelled() { return {errc::cancelled, "the receive was cancelled, or its node has ended"}; }

Message describe(const Letter& letter) { return {letter.account->name, letter.tag, letter.size}; }

}  // namespace

class Inbox::NextNotification final : public Result<Notification>, public Exchange<Letter>::Taker {
 public:
  explicit NextNotification(Inbox& inbox) : inbox_(inbox) { consumes = true; }

  Slot<Notification> get() const override {
    return Notification{letter_->account->name, letter_->payload};
  }
  void cancel() override {
    inbox_.reactor_.fail(*this, cancelled());
    inbox_.mail_[notifications].leave(*this);
  }
  void abandon() override {
    if (!done()) {
      cancel();
    } else if (letter_) {
      inbox_.hold(notifications, std::move(*letter_));
    }
  }

 private:
  bool take(Letter& letter) override {
    inbox_.release(notifications, letter);
    letter_ = std::move(letter);
    inbox_.reactor_.finish(*this);
    return true;
  }

  Inbox& inbox_;
  std::optional<Letter> letter_;
};

class Inbox::NextEvent final : public Result<PeerEvent>, public Exchange<Event>::Taker {
 public:
  explicit NextEvent(Inbox& inbox) : inbox_(inbox) { consumes = true; }

  void cancel() override {
    inbox_.reactor_.fail(*this, cancelled());
    inbox_.events_.leave(*this);
  }
  void abandon() override {
    if (!done()) {
      cancel();
    } else if (value) {
      inbox_.events_.offer({taken_, std::move(*value)});
    }
  }

 private:
  bool take(Event& event) override {
    taken_ = event.number;
    value = std::move(event.event);
    inbox_.reactor_.finish(*this);
    return true;
  }

  Inbox& inbox_;
  std::uint64_t taken_ = 0;
};

Receive::Receive(Inbox& inbox, std::uint64_t tag, std::uint64_t mask, std::span<std::byte> into)
    : inbox_(inbox), tag_(tag), mask_(mask), into_(into) {
  consumes = true;
}

bool Receive::take(Letter& letter) {
  if (letter.size > into_.size()) {
    inbox_.reactor_.fail(*this, make_error(errc::truncated,
                                           "the message from {} has {} bytes and the buffer {}; it "
                                           "waits for a larger one, and `probe` gives its size",
                                           quote(letter.account->name), letter.size, into_.size()));
    return false;
  }
  inbox_.release(messages, letter);
  letter_ = std::move(letter);
  if (!letter_->announced()) {
    std::ranges::copy(bytes_of_text(letter_->payload), into_.begin());
    filled();
  } else if (const auto link = letter_->link.lock(); !link || !link->pull(shared_from_this())) {
    lost();
  }
  return true;
}

void Receive::filled() {
  value = describe(*letter_);
  // A long message exists only in the buffer now, which is the program's again.
  if (letter_->announced()) letter_.reset();
  inbox_.reactor_.finish(*this);
}

void Receive::lost() {
  const Error why = make_error(errc::peer_lost,
                               "the link from {} ended before its message with tag {} had arrived",
                               quote(letter_->account->name), letter_->tag);
  letter_.reset();
  inbox_.reactor_.fail(*this, why);
}

void Receive::retracted() {
  letter_.reset();
  inbox_.mail_[messages].ask(shared_from_this());
}

void Receive::give_up(const Error& why) {
  const auto self = shared_from_this();
  std::optional<Letter> letter = std::exchange(letter_, std::nullopt);
  inbox_.mail_[messages].leave(*this);
  if (const auto link = letter ? letter->link.lock() : nullptr) link->forget_pull(*this);
  inbox_.reactor_.fail(*this, why);
  if (letter) inbox_.hold(messages, std::move(*letter));
}

void Receive::cancel() { give_up(cancelled()); }

void Receive::abandon() {
  if (!done()) {
    cancel();
  } else if (letter_) {
    inbox_.hold(messages, std::move(*letter_));
  }
}

std::shared_ptr<Account> Inbox::account(const std::string& name) {
  if (accounts_.size() >= sweep_at_) {
    std::erase_if(accounts_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * accounts_.size() + 16;
  }
  std::weak_ptr<Account>& known = accounts_[name];
  std::shared_ptr<Account> account = known.lock();
  if (!account) {
    known = account = std::make_shared<Account>();
    account->name = name;
  }
  return account;
}

void Inbox::deliver(Mail kind, Letter letter) {
  letter.number = mail_[kind].next_number();
  hold(kind, std::move(letter));
}

void Inbox::hold(Mail kind, Letter letter) {
  letter.account->held[kind] += mail_cost(letter.payload.size());
  mail_[kind].offer(std::move(letter));
}

void Inbox::release(Mail kind, const Letter& letter) {
  letter.account->held[kind] -= mail_cost(letter.payload.size());
  if (const auto link = letter.account->link.lock()) reactor_.schedule(*link);
}

void Inbox::retract(const IncomingLink& link, std::uint64_t id) {
  const auto letter = mail_[messages].remove(
      [&](const Letter& each) { return each.id == id && each.link.lock().get() == &link; });
  if (letter) release(messages, *letter);
}

void Inbox::deliver(PeerEvent event) { events_.offer({events_.next_number(), std::move(event)}); }

std::shared_ptr<Result<Notification>> Inbox::next_notification() {
  const auto state = std::make_shared<NextNotification>(*this);
  mail_[notifications].ask(state);
  return state;
}

std::shared_ptr<Result<PeerEvent>> Inbox::next_peer_event() {
  const auto state = std::make_shared<NextEvent>(*this);
  events_.ask(state);
  return state;
}

std::shared_ptr<Result<Message>> Inbox::receive(std::uint64_t tag, std::uint64_t mask,
                                                std::span<std::byte> into) {
  const auto state = std::make_shared<Receive>(*this, tag, mask, into);
  mail_[messages].ask(state);
  return state;
}

std::optional<Message> Inbox::probe(std::uint64_t tag, std::uint64_t mask) const {
  for (const Letter& letter : mail_[messages].items()) {
    if (((letter.tag ^ tag) & mask) == 0) return describe(letter);
  }
  return std::nullopt;
}

void Inbox::cancel_all() {
  for (auto& exchange : mail_) exchange.cancel_all();
  events_.cancel_all();
}

}  // namespace farpoint::detail
