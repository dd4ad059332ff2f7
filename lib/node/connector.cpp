#include "node/connector.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_last_records = 1024;

// These errors can go away when the peer restarts or the network recovers.
bool is_retryable(const Error& error) {
  return error.code() == errc::peer_lost || error.code() == errc::unreachable ||
         error.code() == errc::timed_out;
}

}  // namespace

/// Looks up one peer and tries links to it, on behalf of all the requests that wait for it.
class Connector::PendingConnect final : public Actor {
 public:
  PendingConnect(Connector& connector, std::string name)
      : connector_(connector), reactor_(connector.engine_.reactor()), name_(std::move(name)) {}

  void begin() {
    if (name_ == connector_.engine_.self().peer.name) {
      on_record(connector_.engine_.self(), std::nullopt);
      return;
    }
    ticket_ = connector_.directory_.find_node(
        name_, [this, &reactor = reactor_, weak = weak_from_this()](
                   std::optional<NodeInfo> record, const Directory::Failure& failure) {
          const Reactor::Change change(reactor, Reactor::Then::leave);
          if (const auto self = weak.lock()) on_record(std::move(record), failure);
        });
  }

  bool owns(const Link& link) const { return attempt_.get() == &link; }

  void attempt_ended() {
    const std::shared_ptr<Link> link = std::move(attempt_);
    if (link->connected()) {
      connector_.links_[name_] = link;
      connector_.last_records_.erase(name_);
      end(link, std::nullopt);
    } else if (!is_retryable(*link->failure())) {
      end(nullptr, link->failure());
    } else {
      link_failure_ = link->failure();
      if (ticket_) connector_.directory_.suspect(link->peer().incarnation, Suspicion::unanswered);
      on_timer(reactor_.now());
      retry_at_ = reactor_.now() + backoff_.next();
      reactor_.set_timer(*this, retry_at_);
    }
  }

  void end(const std::shared_ptr<Link>& link, const std::optional<Error>& error) {
    const auto self = shared_from_this();
    ended_ = true;
    connector_.pending_.erase(name_);
    if (ticket_) connector_.directory_.forget(*ticket_);
    give_up_attempt();
    for (const auto& [number, callback] : std::exchange(waiters, {})) callback(link, error);
  }

  Error timeout_error(Duration timeout) const {
    const std::string time = format_duration(timeout);
    const std::string url = connector_.directory_.url();
    if (link_failure_) return *link_failure_;
    if (attempt_)
      return make_error(errc::timed_out,
                        "cannot connect to {}: no answer within {}; it may be stopped or cut off",
                        quote(name_), time);
    if (store_failure_)
      return make_error(store_failure_->code(), "cannot look up {}: {}", quote(name_),
                        store_failure_->what());
    if (!answered_)
      return make_error(errc::timed_out,
                        "cannot look up {}: the store at {} did not answer within {}", quote(name_),
                        url, time);
    return make_error(errc::not_found,
                      "no node {} appeared at {} within {}; start it with the same rendezvous URL, "
                      "or see who is there with `farpoint ls`",
                      quote(name_), url, time);
  }

  std::map<std::uint64_t, Callback> waiters;

 private:
  void on_record(std::optional<NodeInfo> record, const Directory::Failure& failure) {
    if (ended_) return;
    answered_ = true;
    store_failure_ = failure;
    if (failure && !is_retryable(*failure)) {
      end(nullptr,
          make_error(failure->code(), "cannot connect to {}: {}", quote(name_), failure->what()));
      return;
    }
    if (const auto last = connector_.last_records_.find(name_);
        failure && !record_ && last != connector_.last_records_.end())
      record = last->second;
    if (failure && !record) return;
    const bool same = record && record_ && record->peer.incarnation == record_->peer.incarnation &&
                      record->rails == record_->rails;
    record_ = std::move(record);
    // A peer whose lease has expired may still be alive, so an attempt outlasts the peer's record.
    if (!record_ || (same && attempt_)) return;
    if (!same) link_failure_.reset();
    backoff_.reset();
    try_record();
  }

  void try_record() {
    give_up_attempt();
    retry_at_ = Deadline::max();
    try {
      plan_link(connector_.engine_.self(), *record_);
    } catch (const Error& error) {
      end(nullptr,
          make_error(error.code(), "cannot connect to {}: {}", quote(name_), error.what()));
      return;
    }
    attempt_ = connector_.engine_.initiator().make_link(*record_);
    attempt_->connect(
        [&connector = connector_, &link = *attempt_] { connector.on_link_change(link); });
    // The timer starts watching the store. Most attempts succeed before it, and so cost one read.
    reactor_.set_timer(*this, reactor_.now() + 200ms);
  }

  void give_up_attempt() {
    if (attempt_)
      std::exchange(attempt_, nullptr)->fail(Error(errc::cancelled, "the attempt was given up"));
  }

  void on_timer(Deadline now) override {
    if (ended_) return;
    if (ticket_ && !std::exchange(watching_, true)) connector_.directory_.keep_watching(*ticket_);
    if (now < retry_at_) {
      reactor_.set_timer(*this, retry_at_);
    } else if (record_) {
      try_record();
    }
  }

  Connector& connector_;
  Reactor& reactor_;
  const std::string name_;
  std::optional<Directory::Ticket> ticket_;
  std::optional<NodeInfo> record_;
  std::shared_ptr<Link> attempt_;
  std::optional<Error> link_failure_;
  std::optional<Error> store_failure_;
  Backoff backoff_{10ms, 500ms};
  Deadline retry_at_ = Deadline::max();
  bool answered_ = false;
  bool watching_ = false;
  bool ended_ = false;
};

std::shared_ptr<Link> Connector::link_to(const std::string& name) {
  const auto known = links_.find(name);
  return known != links_.end() && known->second->check_alive() ? known->second : nullptr;
}

std::uint64_t Connector::connect(const std::string& name, Callback callback) {
  const std::uint64_t waiter = ++last_waiter_;
  const auto [entry, is_new] = pending_.try_emplace(name);
  if (is_new) entry->second = std::make_shared<PendingConnect>(*this, name);
  const std::shared_ptr<PendingConnect> pending = entry->second;
  pending->waiters.emplace(waiter, std::move(callback));
  try {
    if (is_new) pending->begin();
  } catch (const Error& error) {
    pending->end(nullptr, error);
  }
  return waiter;
}

void Connector::forget(const std::string& name, std::uint64_t waiter) {
  const auto pending = pending_.find(name);
  if (pending == pending_.end()) return;
  pending->second->waiters.erase(waiter);
  if (pending->second->waiters.empty()) pending->second->end(nullptr, std::nullopt);
}

Error Connector::timeout_error(const std::string& name, Duration timeout) const {
  return pending_.at(name)->timeout_error(timeout);
}

void Connector::disconnect(const std::string& name) {
  const Error why(errc::cancelled, "this node has disconnected from it");
  if (const auto pending = pending_.find(name); pending != pending_.end()) {
    pending->second->end(
        nullptr, make_error(errc::cancelled, "cannot connect to {}: {}", quote(name), why.what()));
  }
  if (const auto link = links_.find(name); link != links_.end()) link->second->fail(why);
}

void Connector::on_link_change(Link& link) {
  const std::string& name = link.peer().name;
  if (const auto pending = pending_.find(name);
      pending != pending_.end() && pending->second->owns(link)) {
    pending->second->attempt_ended();
    return;
  }
  const auto known = links_.find(name);
  if (known == links_.end() || known->second.get() != &link) return;
  if (link.failure()->code() != errc::cancelled)
    directory_.suspect(link.peer().incarnation, Suspicion::connection_ended);
  if (last_records_.size() == max_last_records) last_records_.clear();
  last_records_[name] = link.peer_info();
  links_.erase(known);
}

}  // namespace farpoint::detail
