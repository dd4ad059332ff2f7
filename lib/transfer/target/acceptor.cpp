#include "transfer/target/acceptor.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "transfer/rail/link_plan.hpp"

namespace farpoint::detail {

using Medium = IncomingLink::Medium;

void Acceptor::adopt(std::unique_ptr<Channel> channel) {
  const Origin origin{Medium::rings, ++last_connection_};
  channel->on_frame = [this, origin](const Frame& frame) { receive(frame, origin); };
  channel->bind(*this, 0, 0);
  connections_.emplace(origin.id, std::move(channel));
}

bool Acceptor::receive(const Frame& frame, Origin origin) {
  if (frame.header.type != FrameType::hello) {
    const auto link = by_epoch_.find(frame.header.epoch);
    if (link != by_epoch_.end()) link->second->receive(frame);
    return link != by_epoch_.end();
  }
  Bytes body = frame.body;
  if (const auto fields = take<Control>(body)) {
    hellos_.push_back({frame.header, *fields, std::string(text_of(body)), origin});
    target_.node.loop.schedule(*this);
  }
  return true;
}

void Acceptor::run() {
  for (const PendingHello& pending : std::exchange(hellos_, {})) {
    try {
      answer(pending);
    } catch (const Error& error) {
      if (pending.origin.medium == Medium::rings) connections_.erase(pending.origin.id);
      target_.node.log_once(error.code() == errc::unreachable ? LogLevel::info : LogLevel::warn,
                            "cannot accept a link", error.what());
    }
  }
  std::erase_if(connections_, [&](const auto& connection) {
    const auto& failure = connection.second->failure();
    if (failure && failure->code() != errc::peer_lost)
      target_.node.log_once(LogLevel::warn, "cannot accept a link", failure->what());
    return failure.has_value();
  });
}

std::unique_ptr<Channel> Acceptor::channel_for(const PendingHello& pending, const Hello& hello) {
  if (pending.origin.medium == Medium::rings) {
    auto connection = connections_.extract(pending.origin.id);
    if (!connection) throw Error(errc::incompatible_peer, "a peer said hello twice");
    return std::move(connection.mapped());
  }
  std::shared_ptr<Rail> rail = target_.node.rails.at(pending.origin.id);
  if (hello.rail.transport != rail->info().transport ||
      !same_tcp_segments(hello.rail, rail->info())) {
    throw make_error(errc::incompatible_peer, "{} has another transport or other TCP segment sizes",
                     quote(hello.name));
  }
  return std::make_unique<RailChannel>(std::move(rail), hello.rail);
}

std::optional<Error> Acceptor::reason_to_refuse(const PendingHello& pending,
                                                const Hello& hello) const {
  if (pending.control.value != wire_version) {
    return make_error(errc::incompatible_peer, "{} speaks wire version {} and {} speaks {}",
                      quote(target_.node.self.peer.name), wire_version, quote(hello.name),
                      pending.control.value);
  }
  if (hello.target != target_.node.self.peer.incarnation)
    return Error(errc::peer_lost, "another node has its address now");
  if (closed_) return Error(errc::peer_lost, "its node is ending");
  const auto known = by_epoch_.find(pending.header.epoch);
  const auto newer = [&](const auto& link) {
    return link->hello().incarnation == hello.incarnation && link->hello().serial > hello.serial;
  };
  const bool joins = pending.control.id != 0;
  if (known == by_epoch_.end() ? joins || std::ranges::any_of(links(hello.name), newer)
                               : known->second->ending()) {
    return Error(errc::peer_lost, "that link has ended");
  }
  return std::nullopt;
}

void Acceptor::answer(const PendingHello& pending) {
  const Hello hello = decode_hello(pending.text);
  const std::uint64_t epoch = pending.header.epoch;
  std::unique_ptr<Channel> channel = channel_for(pending, hello);
  const auto make_link = [&]() -> IncomingLink& {
    const auto link = std::make_shared<IncomingLink>(target_, epoch, hello);
    link->when_gone([this, &link = *link] { forget(link); });
    return *by_name_.emplace(hello.name, link)->second;
  };
  if (const auto why = reason_to_refuse(pending, hello)) {
    make_link().refuse(pending.header.lane, std::move(channel), *why);
    return;
  }
  if (!by_epoch_.contains(epoch)) {
    // End older links before the welcome, so that nothing of an old link lands after anything of
    // the new one.
    for (const auto& old : links(hello.name)) {
      const bool same = old->hello().incarnation == hello.incarnation;
      if (same || old->hello().born <= hello.born) old->end_now("a newer link has replaced it");
    }
    by_epoch_[epoch] = &make_link();
  }
  const RailInfo local = pending.origin.medium == Medium::rings
                             ? RailInfo()
                             : target_.node.rails.at(pending.origin.id)->info();
  by_epoch_[epoch]->welcome(pending.header.lane, std::move(channel), pending.origin.medium, local,
                            hello.rail);
}

void Acceptor::forget(IncomingLink& link) {
  if (const auto known = by_epoch_.find(link.epoch());
      known != by_epoch_.end() && known->second == &link)
    by_epoch_.erase(known);
  const auto [first, last] = by_name_.equal_range(link.hello().name);
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.get() == &link; });
  if (found != last) by_name_.erase(found);
}

std::vector<std::shared_ptr<IncomingLink>> Acceptor::links() const {
  std::vector<std::shared_ptr<IncomingLink>> found;
  found.reserve(by_name_.size());
  for (const auto& [name, link] : by_name_) found.push_back(link);
  return found;
}

std::vector<std::shared_ptr<IncomingLink>> Acceptor::links(const std::string& name) const {
  std::vector<std::shared_ptr<IncomingLink>> found;
  for (auto [entry, last] = by_name_.equal_range(name); entry != last; ++entry)
    found.push_back(entry->second);
  return found;
}

void Acceptor::close() {
  closed_ = true;
  connections_.clear();
  std::erase_if(hellos_,
                [](const PendingHello& pending) { return pending.origin.medium == Medium::rings; });
}

}  // namespace farpoint::detail
