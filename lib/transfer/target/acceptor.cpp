#include "transfer/target/acceptor.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

// How long a link of another incarnation of the same name may take to show that it is alive.
constexpr Duration roll_call_time = std::chrono::milliseconds(500);
constexpr Duration unclaimed_time = std::chrono::seconds(30);

}  // namespace

void Acceptor::receive(Connection& connection, const Frame& frame) {
  Bytes body = frame.body;
  const auto fields = take<Control>(body);
  if (!fields) return;
  // The channel is made now, so that it sees the lane close even before it has been answered.
  auto channel =
      std::make_unique<Channel>(std::static_pointer_cast<Connection>(connection.shared_from_this()),
                                frame.header.lane, *this);
  new_lanes_.push_back(
      {frame.header.type, *fields, std::string(text_of(body)), std::move(channel)});
  target_.node.loop.schedule(*this);
}

void Acceptor::requested(Rail& rail, ucp::ConnectionRequest request) {
  const auto expects = [&](const auto& entry) {
    return entry.second->ticket() == request.client_id() && !entry.second->ending();
  };
  if (std::ranges::none_of(by_id_, expects)) return;
  try {
    const Deadline expiry = target_.node.loop.now() + unclaimed_time;
    unclaimed_.push_back({rail.accept(std::move(request)), expiry});
    target_.node.loop.set_timer(*this, target_.node.loop.now() + roll_call_time);
  } catch (const Error& error) {
    log_failure(error);
  }
}

void Acceptor::joined(Rail& rail, const Frame& frame, const ucp_ep* sender) {
  Bytes body = frame.body;
  const auto fields = take<Control>(body);
  // A link's id is known only to its two nodes, so it vouches for the lane.
  if (!fields || find_live(fields->id) == nullptr) return;
  rail_joins_.push_back(
      {rail.shared_from_this(), frame.header.lane, fields->id, std::string(text_of(body)), sender});
  target_.node.loop.schedule(*this);
}

void Acceptor::run() {
  for (auto lane = new_lanes_.begin(); lane != new_lanes_.end();)
    lane = answer(*lane) ? new_lanes_.erase(lane) : std::next(lane);
  for (const RailJoin& join : std::exchange(rail_joins_, {})) {
    try {
      answer(join);
    } catch (const Error& error) {
      log_failure(error);
    }
  }
}

void Acceptor::log_failure(const Error& error) {
  const bool peers_doing = error.code() == errc::unreachable || error.code() == errc::peer_lost;
  target_.node.log_once(peers_doing ? LogLevel::info : LogLevel::warn, "cannot accept a lane",
                        error.what());
}

void Acceptor::on_timer(Deadline now) {
  target_.node.loop.schedule(*this);
  std::erase_if(unclaimed_, [&](const Unclaimed& each) {
    return each.expiry <= now || each.connection->failure();
  });
  if (!unclaimed_.empty()) target_.node.loop.set_timer(*this, now + roll_call_time);
}

IncomingLink* Acceptor::find_live(std::uint64_t id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() || found->second->ending() ? nullptr : found->second;
}

// Nothing orders two incarnations of one name, so it is their links that are asked. One that
// answers is alive and stays. One that does not may have bytes on their way, and is ended.
bool Acceptor::rivals_have_answered(NewLane& lane) {
  EventLoop& loop = target_.node.loop;
  const Peer& peer = lane.channel->connection().peer.peer;
  if (!lane.silent) {
    lane.silent = std::make_shared<std::set<std::uint64_t>>();
    lane.patience = loop.now() + roll_call_time;
    for (const auto& rival : links(peer.name)) {
      if (rival->peer().incarnation == peer.incarnation || rival->ending()) continue;
      lane.silent->insert(rival->id());
      rival->call_roll([this, &loop, silent = lane.silent, id = rival->id()] {
        silent->erase(id);
        loop.schedule(*this);
      });
    }
  }
  std::erase_if(*lane.silent, [&](std::uint64_t id) { return find_live(id) == nullptr; });
  if (lane.silent->empty() || loop.now() >= lane.patience) return true;
  loop.set_timer(*this, lane.patience);
  return false;
}

bool Acceptor::answer(NewLane& lane) {
  Channel& channel = *lane.channel;
  const Peer& peer = channel.connection().peer.peer;
  const auto refuse = [&](std::string_view why) {
    channel.control(FrameType::refuse, {}, why);
    return true;
  };
  if (channel.failure()) return true;
  if (closed_) return refuse("its node is ending");
  if (lane.type == FrameType::join) {
    IncomingLink* const link = find_live(lane.control.id);
    if (link == nullptr || link->peer().incarnation != peer.incarnation)
      return refuse("that link has ended");
    link->join(std::move(lane.channel), channel.connection().labels().remote_device);
    return true;
  }
  const auto newer = [&](const auto& link) {
    return link->peer().incarnation == peer.incarnation && link->serial() >= lane.control.value;
  };
  if (by_id_.contains(channel.id()) || std::ranges::any_of(links(peer.name), newer))
    return refuse("that link has ended");
  if (!rivals_have_answered(lane)) return false;
  // End older links before the welcome, so that nothing of an old link lands after anything of the
  // new one.
  for (const auto& old : links(peer.name)) {
    if (old->peer().incarnation == peer.incarnation || old->ending() ||
        lane.silent->contains(old->id()))
      old->end_now("a newer link has replaced it");
  }
  const auto still_lands = [](const auto& old) { return old->ending() && old->copying(); };
  if (std::ranges::any_of(links(peer.name), still_lands)) {
    target_.node.loop.set_timer(*this, target_.node.loop.now() + std::chrono::microseconds(100));
    return false;
  }
  const auto link = std::make_shared<IncomingLink>(target_, channel, lane.control);
  link->when_gone([this, &link = *link] { forget(link); });
  link->welcome(std::move(lane.channel), lane.text);
  by_name_.emplace(peer.name, link);
  by_id_[link->id()] = link.get();
  return true;
}

void Acceptor::answer(const RailJoin& join) {
  IncomingLink* const link = find_live(join.link);
  if (link == nullptr) return;
  const RailInfo remote = decode_rail(join.text);
  if (remote.transport != join.rail->info().transport)
    throw make_error(errc::incompatible_peer, "{} has another transport", quote(link->peer().name));
  std::shared_ptr<Connection> connection;
  if (join.rail->listens()) {
    const ProgressThread::Lock lock(join.rail->thread());
    const auto accepted = std::ranges::find_if(unclaimed_, [&](const Unclaimed& each) {
      return &each.ucx->rail() == join.rail.get() && each.ucx->endpoint().native() == join.sender;
    });
    if (accepted == unclaimed_.end()) return;
    connection = std::move(accepted->connection);
    unclaimed_.erase(accepted);
  } else {
    connection = join.rail->connect(remote).connection;
    link->note_one_sided_lane();
  }
  link->join(std::make_unique<Channel>(std::move(connection), join.lane, *link), remote.device);
}

void Acceptor::forget(const IncomingLink& link) {
  by_id_.erase(link.id());
  const auto [first, last] = by_name_.equal_range(link.peer().name);
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.get() == &link; });
  if (found != last) by_name_.erase(found);
  // A new link may be waiting for this one.
  if (!new_lanes_.empty()) target_.node.loop.schedule(*this);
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
  new_lanes_.clear();
  rail_joins_.clear();
  unclaimed_.clear();
}

}  // namespace farpoint::detail
