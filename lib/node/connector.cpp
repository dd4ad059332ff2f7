#include "node/connector.hpp"

#include "node/pending_connect.hpp"

namespace farpoint::detail {

void Connector::start(Directory* directory) {
  directory_ = directory;
  Connections::Events& events = engine_.connections().events;
  events.accepted = [this](const Peer& peer) {
    if (const auto pending = pending_.find(peer.name); pending != pending_.end())
      pending->second->peer_has_dialled();
  };
  if (directory == nullptr) return;
  events.broke = [directory](const Peer& peer, const Error& why) {
    directory->suspect(peer.incarnation, why.code() == errc::peer_lost ? Suspicion::connection_ended
                                                                       : Suspicion::unanswered);
  };
}

void Connector::stop() {
  engine_.connections().events.accepted = nullptr;
  engine_.connections().events.broke = nullptr;
  directory_ = nullptr;
  dialling_back_.clear();
}

std::shared_ptr<Link> Connector::link_to(const std::string& name) {
  const auto known = links_.find(name);
  return known != links_.end() && known->second->check_alive() ? known->second : nullptr;
}

std::uint64_t Connector::connect(const std::string& name, IfAbsent if_absent, Callback callback) {
  const std::uint64_t waiter = ++last_waiter_;
  const auto [entry, is_new] = pending_.try_emplace(name);
  if (is_new) entry->second = std::make_shared<PendingConnect>(*this, name);
  const std::shared_ptr<PendingConnect> pending = entry->second;
  pending->waiters.emplace(waiter, std::move(callback));
  try {
    if (is_new) pending->begin();
    if (if_absent == IfAbsent::fail) pending->check_presence(waiter);
  } catch (const Error& error) {
    pending->end(nullptr, error);
  }
  return waiter;
}

void Connector::forget(const std::string& name, std::uint64_t waiter) {
  const auto pending = pending_.find(name);
  if (pending != pending_.end()) pending->second->forget(waiter);
}

Error Connector::timeout_error(const std::string& name, Duration timeout) const {
  return pending_.at(name)->timeout_error(timeout);
}

void Connector::introduce(NodeInfo card) {
  const Peer peer = card.peer;
  cards_[peer.name] = std::move(card);
  // The Endpoints to an earlier incarnation keep its link, but the name now means this one.
  if (const auto link = links_.find(peer.name);
      link != links_.end() && link->second->peer().incarnation != peer.incarnation)
    links_.erase(link);
  if (const auto pending = pending_.find(peer.name); pending != pending_.end())
    pending->second->card_has_come();
}

void Connector::dial_back(const NodeInfo& caller) try {
  std::erase_if(dialling_back_, [](const auto& entry) { return entry.second->stopped(); });
  if (directory_ == nullptr || dialling_back_.contains(caller.peer.incarnation)) return;
  auto dial = engine_.connections().dial(
      dial_target(engine_.self(), caller, {Credential::key, caller.key}),
      [name = caller.peer.name](const auto& /*connection*/, const std::optional<Error>& error) {
        if (error) log::info("cannot dial {} back: {}", quote(name), error->what());
      });
  dialling_back_[caller.peer.incarnation] = std::move(dial);
} catch (const Error& error) {
  log::info("cannot dial {} back: {}", quote(caller.peer.name), error.what());
}

std::vector<std::shared_ptr<IncomingLink>> Connector::disconnect(const std::string& name) {
  if (const auto pending = pending_.find(name); pending != pending_.end()) {
    pending->second->end(
        nullptr,
        make_error(errc::cancelled, "cannot connect to {}: this node has disconnected from it",
                   quote(name)));
  }
  const auto link = links_.find(name);
  if (link != links_.end() && link->second->peer().name != name)
    return disconnect(Peer(link->second->peer()));
  // A program that fences a peer which it has lost does not know of the successor yet.
  const std::optional<std::uint64_t> spared = engine_.connections().successor(name);
  return cut(name, [spared](std::uint64_t incarnation) { return incarnation != spared; });
}

std::vector<std::shared_ptr<IncomingLink>> Connector::disconnect(const Peer& peer) {
  return cut(peer.name, [&](std::uint64_t incarnation) { return incarnation == peer.incarnation; });
}

std::vector<std::shared_ptr<IncomingLink>> Connector::cut(
    const std::string& name, const std::function<bool(std::uint64_t)>& chosen) {
  for (const auto& [epoch, link] : engine_.initiator().links()) {
    if (link->peer().name == name && chosen(link->peer().incarnation))
      link->fail(Error(errc::cancelled, "this node has disconnected from it"));
  }
  engine_.connections().forget(name, chosen);
  auto incoming = engine_.acceptor().links(name);
  std::erase_if(incoming, [&](const auto& link) { return !chosen(link->peer().incarnation); });
  return incoming;
}

void Connector::on_link_change(Link& link) {
  const auto owner =
      std::ranges::find_if(pending_, [&](const auto& entry) { return entry.second->owns(link); });
  if (owner != pending_.end()) {
    owner->second->link_has_changed();
    return;
  }
  const bool known =
      std::erase_if(links_, [&](auto& entry) { return entry.second.get() == &link; });
  if (known && directory_ != nullptr && link.failure()->code() != errc::cancelled)
    directory_->suspect(link.peer().incarnation, Suspicion::unanswered);
}

}  // namespace farpoint::detail
