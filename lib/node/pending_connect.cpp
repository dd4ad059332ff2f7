#include "node/pending_connect.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

constexpr std::size_t max_last_records = 1024;
// Most attempts succeed before this, and so cost the store one read.
constexpr Duration patience = std::chrono::milliseconds(200);
// A connection that was already there may have died unnoticed. After this long, another is dialled.
constexpr Duration reuse_patience = std::chrono::seconds(1);

// These errors can go away when the peer restarts or the network recovers.
bool is_retryable(const Error& error) {
  return error.code() == errc::peer_lost || error.code() == errc::unreachable ||
         error.code() == errc::timed_out;
}

}  // namespace

DialTarget dial_target(const NodeInfo& self, const NodeInfo& peer, Secret secret) {
  const LinkPlan plan = plan_link(self, peer);
  return {.intent = {peer.peer.incarnation, std::move(secret)},
          .addresses = plan.tcp || plan.rdma ? peer.addresses : std::vector<NodeAddress>(),
          .same_network = same_network(self.place, peer.place),
          .local = !plan.local_transport.empty()};
}

PendingConnect::PendingConnect(Connector& connector, std::string name)
    : connector_(connector),
      engine_(connector.engine_),
      reactor_(engine_.reactor()),
      directory_(connector.directory_),
      name_(std::move(name)) {
  const auto parsed = parse_host_ports(name_);
  if (parsed && !parsed->host.empty() && parsed->port != 0 && parsed->port == parsed->last_port)
    address_ = {parsed->host, parsed->port};
}

void PendingConnect::begin() {
  if (name_ == engine_.self().peer.name) {
    record_ = engine_.self();
    attempt();
  } else if (connector_.cards_.contains(name_)) {
    card_has_come();
  } else if (directory_ != nullptr) {
    look_up();
  } else {
    attempt();
  }
}

void PendingConnect::check_presence(std::uint64_t waiter) {
  if (ended_) return;
  PresenceCheck& check = checks_[waiter];
  check.earlier_attempts = waiters.size() == 1 ? 0 : attempts_;
  check.unlisted = directory_ == nullptr;
  if (check.unlisted) return fail_absent_waiters();
  check.read = directory_->find_node(
      name_, [this, &reactor = reactor_, weak = weak_from_this(), waiter](
                 const std::optional<NodeInfo>& record, const Directory::Failure& failure) {
        const Reactor::Change change(reactor, Reactor::Then::leave);
        const auto self = weak.lock();
        if (!self || !checks_.contains(waiter)) return;
        checks_.at(waiter).unlisted = !record && !failure;
        fail_absent_waiters();
      });
}

void PendingConnect::fail_absent_waiters() {
  if (checks_.empty() || dial_ || link_) return;
  const auto self = shared_from_this();
  const bool worth_trying = by_card_ || (address_ && !engine_.token().empty()) ||
                            engine_.connections().find(name_) != nullptr;
  std::vector<std::uint64_t> absent;
  for (const auto& [waiter, check] : checks_) {
    if (check.unlisted && (!worth_trying || last_failed_attempt_ > check.earlier_attempts))
      absent.push_back(waiter);
  }
  for (const std::uint64_t waiter : absent) {
    const Connector::Callback callback = std::move(waiters.at(waiter));
    forget(waiter);
    callback(nullptr, absence_error());
  }
}

void PendingConnect::forget(std::uint64_t waiter) {
  if (const auto check = checks_.extract(waiter); check && check.mapped().read)
    directory_->forget(*check.mapped().read);
  waiters.erase(waiter);
  if (waiters.empty()) end(nullptr, std::nullopt);
}

void PendingConnect::card_has_come() {
  record_ = connector_.cards_.at(name_);
  by_card_ = true;
  failure_.reset();
  attempt();
}

void PendingConnect::peer_has_dialled() {
  if (!link_ && find_connection()) attempt();
}

void PendingConnect::look_up() {
  look_up_ = directory_->find_node(
      name_, [this, &reactor = reactor_, weak = weak_from_this()](
                 std::optional<NodeInfo> record, const Directory::Failure& failure) {
        const Reactor::Change change(reactor, Reactor::Then::leave);
        if (const auto self = weak.lock()) on_record(std::move(record), failure);
      });
  reactor_.set_timer(*this, reactor_.now() + patience);
}

void PendingConnect::on_record(std::optional<NodeInfo> record, const Directory::Failure& failure) {
  if (ended_) return;
  answered_ = true;
  store_failure_ = failure;
  if (failure && !is_retryable(*failure)) {
    end(nullptr, cannot_connect(*failure));
    return;
  }
  if (const auto last = connector_.last_records_.find(name_);
      failure && !record_ && last != connector_.last_records_.end())
    record = last->second;
  if (!record) {
    if (!failure && !by_card_) record_.reset();
    // A peer whose lease has expired may still be alive, so an attempt outlasts the peer's record.
    if (!dial_ && !link_ && !record_) attempt();
    return;
  }
  const bool same_node = record_ && record->peer.incarnation == record_->peer.incarnation;
  const bool same = same_node && record->addresses == record_->addresses;
  record_ = std::move(record);
  by_card_ = false;
  if ((same && dial_) || (link_ && link_->peer().incarnation == record_->peer.incarnation)) return;
  if (!same) failure_.reset();
  if (!same_node && dial_request_) directory_->forget(*std::exchange(dial_request_, std::nullopt));
  backoff_.reset();
  attempt();
}

std::shared_ptr<Connection> PendingConnect::find_connection() const {
  const Connections& connections = engine_.connections();
  if (auto exact = record_ ? connections.find(record_->peer) : nullptr) return exact;
  // The store knows best which incarnation has the name. A card may have been outlived.
  const bool by_name =
      record_ ? failure_ && (by_card_ || store_failure_) : !look_up_ || answered_ || watching_;
  return by_name ? connections.find(name_) : nullptr;
}

void PendingConnect::attempt() {
  const auto self = shared_from_this();
  give_up_attempt();
  retry_at_ = Deadline::max();
  ++attempts_;
  try {
    if (auto connection = find_connection()) {
      if (record_ && !connection->local()) retry_at_ = reactor_.now() + reuse_patience;
      reused_ = connection;
      start_link(std::move(connection));
    } else if (record_) {
      dial(dial_target(engine_.self(), *record_, {Credential::key, record_->key}));
    } else if (address_ && !engine_.token().empty()) {
      dial({.intent = {0, token()}, .addresses = {*address_}});
    } else if (address_ && directory_ == nullptr) {
      throw Error(errc::unauthorized,
                  "to connect by address, give both nodes the same `token` (FARPOINT_TOKEN)");
    } else {
      // There is nothing to dial, but a retired connection of the peer's may come back to life.
      reactor_.set_timer(*this, retry_at_ = reactor_.now() + backoff_.next());
    }
  } catch (const Error& error) {
    end(nullptr, cannot_connect(error));
  }
}

void PendingConnect::dial(DialTarget target) {
  dial_ = engine_.connections().dial(
      std::move(target),
      [this](std::shared_ptr<Connection> connection, const std::optional<Error>& error) {
        const auto self = shared_from_this();
        try {
          error ? attempt_failed(cannot_connect(*error)) : dialled(std::move(connection));
        } catch (const Error& failure) {
          end(nullptr, cannot_connect(failure));
        }
      });
  reactor_.set_timer(*this, reactor_.now() + patience);
}

void PendingConnect::dialled(std::shared_ptr<Connection> connection) {
  if (std::exchange(dial_, nullptr)->target().intent.target == 0) {
    // Only now is it known who has that address. It may be connected already, or on this host.
    DialTarget better = dial_target(engine_.self(), connection->peer, token());
    better.addresses = {*address_};
    const std::uint64_t own = engine_.self().peer.incarnation;
    const Peer& peer = connection->peer.peer;
    auto older = engine_.connections().find(peer, connection.get());
    // If the two have dialled each other at once, only one of them may give its connection up.
    if (older && own != peer.incarnation && (older->in_use() || own > peer.incarnation)) {
      std::exchange(connection, std::move(older))->close_if_idle();
    } else if (better.local) {
      connection->close_if_idle();
      dial(std::move(better));
      return;
    }
  }
  start_link(std::move(connection));
}

void PendingConnect::start_link(std::shared_ptr<Connection> connection) {
  const std::uint64_t incarnation = connection->peer.peer.incarnation;
  // An owner keeps one link from each node, so a second name for the same peer shares the first's.
  for (const auto& [epoch, link] : engine_.initiator().links()) {
    if (link->peer().incarnation != incarnation || !link->check_alive()) continue;
    if (link->connected()) {
      end(std::shared_ptr(link), std::nullopt);
    } else {
      reactor_.set_timer(*this, retry_at_ = reactor_.now() + backoff_.next());
    }
    return;
  }
  const bool has_key = record_ && record_->peer.incarnation == incarnation;
  link_ = engine_.initiator().make_link(std::move(connection),
                                        has_key ? Secret{Credential::key, record_->key} : token(),
                                        std::bind_front(&Connector::on_link_change, &connector_));
  reactor_.set_timer(*this, reactor_.now() + patience);
}

void PendingConnect::link_has_changed() {
  const auto self = shared_from_this();
  const std::shared_ptr<Link> link = std::move(link_);
  link->connected() ? end(link, std::nullopt) : attempt_failed(*link->failure());
}

void PendingConnect::attempt_failed(const Error& error) try {
  dial_.reset();
  if (!is_retryable(error)) {
    end(nullptr, error);
    return;
  }
  failure_ = error;
  if (directory_ != nullptr && record_) {
    directory_->suspect(record_->peer.incarnation, Suspicion::unanswered);
    if (by_card_ && !look_up_) look_up();
  }
  // The record may be that of a dead node, and go away.
  for (const auto& [waiter, check] : checks_) {
    if (check.read) directory_->keep_watching(*check.read);
  }
  last_failed_attempt_ = attempts_;
  fail_absent_waiters();
  retry_at_ = reactor_.now() + backoff_.next();
  on_timer(reactor_.now());
} catch (const Error& failure) {
  end(nullptr, cannot_connect(failure));
}

// A peer behind a NAT or a firewall may still be able to dial this node.
void PendingConnect::ask_to_be_dialled() {
  if (!look_up_ || dial_request_ || !record_ || by_card_ || link_ ||
      same_network(engine_.self().place, record_->place))
    return;
  dial_request_ = directory_->ask_to_dial(record_->peer.incarnation);
}

void PendingConnect::on_timer(Deadline now) try {
  if (ended_) return;
  if (look_up_ && !std::exchange(watching_, true)) {
    directory_->keep_watching(*look_up_);
    // The store is slow, and the peer may be within reach without it.
    if (!answered_ && !record_) retry_at_ = now;
  }
  ask_to_be_dialled();
  // If its host has the hello, the peer is only slow, and a second connection would not help.
  if (const auto reused = reused_.lock();
      link_ && reused && now >= retry_at_ && reused->all_received())
    retry_at_ = Deadline::max();
  now < retry_at_ ? reactor_.set_timer(*this, retry_at_) : attempt();
} catch (const Error& error) {
  end(nullptr, cannot_connect(error));
}

void PendingConnect::give_up_attempt() {
  reused_.reset();
  if (dial_) std::exchange(dial_, nullptr)->stop();
  // This code also retires the link's connection, which may be why there was no answer.
  if (link_) std::exchange(link_, nullptr)->fail(Error(errc::timed_out, "no answer"));
}

void PendingConnect::end(const std::shared_ptr<Link>& link, const std::optional<Error>& error) {
  if (std::exchange(ended_, true)) return;
  const auto self = shared_from_this();
  connector_.pending_.erase(name_);
  if (look_up_) directory_->forget(*look_up_);
  if (dial_request_) directory_->forget(*dial_request_);
  for (const auto& [waiter, check] : std::exchange(checks_, {})) {
    if (check.read) directory_->forget(*check.read);
  }
  give_up_attempt();
  if (link) {
    connector_.links_[name_] = link;
    engine_.connections().forget_predecessors(link->peer());
  }
  if (link && record_ && look_up_) {
    if (connector_.last_records_.size() == max_last_records) connector_.last_records_.clear();
    connector_.last_records_[name_] = *record_;
  }
  for (const auto& [number, callback] : std::exchange(waiters, {})) callback(link, error);
}

Error PendingConnect::cannot_connect(const Error& why) const {
  return make_error(why.code(), "cannot connect to {}: {}", quote(name_), why.what());
}

// With a store, a name that looks like an address may be just a name.
bool PendingConnect::address_is_guessed() const {
  return !record_ && directory_ != nullptr && !link_ && address_ &&
         !parse_ip_address(address_->host, 0);
}

Error PendingConnect::absence_error() const {
  if (failure_ && (by_card_ || (address_ && !address_is_guessed()))) return *failure_;
  if (directory_ == nullptr) {
    return make_error(errc::not_found,
                      "no node {} was introduced or has connected, and there is no store to look "
                      "in; give its card to `introduce`, or connect to HOST:PORT",
                      quote(name_));
  }
  return make_error(errc::not_found, "there is no node {} at {}; `farpoint ls` shows who is there",
                    quote(name_), directory_->url());
}

Error PendingConnect::timeout_error(Duration timeout) const {
  const std::string time = format_duration(timeout);
  const bool guessed = address_is_guessed();
  if (failure_ && !guessed) return *failure_;
  if ((dial_ || link_) && !guessed) {
    return make_error(errc::timed_out,
                      "cannot connect to {}: no answer within {}; it may be stopped or cut off{}",
                      quote(name_), time, dial_ ? " (" + dial_->report() + ")" : "");
  }
  if (directory_ == nullptr) {
    return make_error(errc::not_found,
                      "no node {} was introduced or has connected within {}, and there is no store "
                      "to look in; give its card to `introduce`, or connect to HOST:PORT",
                      quote(name_), time);
  }
  const std::string url = directory_->url();
  if (store_failure_)
    return make_error(store_failure_->code(), "cannot look up {}: {}", quote(name_),
                      store_failure_->what());
  if (!answered_)
    return make_error(errc::timed_out,
                      "cannot look up {}: the store at {} did not answer within {}", quote(name_),
                      url, time);
  const std::string as_address = failure_   ? fmt::format(" (as an address: {})", failure_->what())
                                 : address_ ? "; to connect by address, set `token`"
                                            : "";
  return make_error(errc::not_found,
                    "no node {} appeared at {} within {}; start it with the same rendezvous URL, "
                    "or see who is there with `farpoint ls`{}",
                    quote(name_), url, time, as_address);
}

}  // namespace farpoint::detail
