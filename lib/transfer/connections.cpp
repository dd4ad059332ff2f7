#include "transfer/connections.hpp"

#include "transfer/channel/threaded_connection.hpp"
#include "transfer/shm/ring_connection.hpp"
#include "transfer/socket/socket_connection.hpp"

namespace farpoint::detail {
namespace {

// How long a new connection waits for its first link.
constexpr Duration unused_time = std::chrono::seconds(10);

std::shared_ptr<Connection> newest_usable(const std::vector<std::shared_ptr<Connection>>& open,
                                          const Connection* except = nullptr) {
  const auto found = std::find_if(open.rbegin(), open.rend(), [&](const auto& each) {
    return each->takes_links() && each.get() != except;
  });
  return found == open.rend() ? nullptr : *found;
}

bool dials_link_to(const Dial& dial, const Peer& peer) {
  return !dial.stopped() && dial.target().intent.target == peer.incarnation &&
         !dial.target().intent.extra_lane;
}

}  // namespace

Connections::Connections(Identity& identity, const Arena& arena, ProgressThreads& threads,
                         Duration memory)
    : identity_(identity),
      arena_(arena),
      threads_(threads),
      memory_(memory),
      listener_(std::make_shared<Listener>(
          identity, Handshake::Events{.crosses = std::bind_front(&Connections::crosses, this),
                                      .done = std::bind_front(&Connections::accepted, this)})) {}

std::shared_ptr<Dial> Connections::dial(DialTarget target, Dialled dialled) {
  const auto failed = [dialled](const Error& error) { dialled(nullptr, error); };
  const auto done = [this, dialled = std::move(dialled)](Established established) {
    std::shared_ptr<Connection> connection;
    try {
      connection = adopt(std::move(established));
    } catch (const Error& error) {
      dialled(nullptr, error);
      return;
    }
    dialled(std::move(connection), std::nullopt);
  };
  auto made = Dial::start(identity_, std::move(target), {done, failed});
  dials_.add(made);
  return made;
}

// When two nodes dial each other at once, the one with the lower incarnation decides. It turns the
// other's connection down if its own may have been taken, and otherwise gives up its own.
bool Connections::crosses(const Introduction& dialler) const {
  const Peer& peer = dialler.node.peer;
  return !dialler.extra_lane && identity_.self.peer.incarnation < peer.incarnation &&
         std::ranges::any_of(dials_.alive(), [&](const auto& dial) {
           return dial->committed() && dials_link_to(*dial, peer);
         });
}

void Connections::accepted(Established established) {
  const bool for_links = !established.peer.extra_lane;
  std::shared_ptr<Connection> connection;
  try {
    connection = adopt(std::move(established));
  } catch (const Error& error) {
    log::warn("cannot accept a link: {}", error.what());
    return;
  }
  const Peer& peer = connection->peer.peer;
  if (!for_links || peer.incarnation == identity_.self.peer.incarnation) return;
  for (const auto& dial : dials_.alive()) {
    if (dials_link_to(*dial, peer)) dial->give_up(Error(errc::unreachable, "it has dialled first"));
  }
  if (events.accepted) events.accepted(peer);
}

std::shared_ptr<Connection> Connections::make_connection(Established& established) {
  Reactor& reactor = identity_.reactor;
  if (!established.local) {
    // A link's further lanes are all dialled by its initiator, so this tells the links apart.
    const std::uint64_t link =
        established.peer.node.peer.incarnation + (established.role == Role::dialler ? 1 : 0);
    ProgressThread* const thread =
        established.peer.extra_lane ? threads_.for_stream(established.device, link) : nullptr;
    const ProgressThread::Lock lock(thread);
    std::shared_ptr<Connection> socket = std::make_shared<SocketConnection>(
        thread != nullptr ? thread->reactor() : reactor, buffers_[thread],
        std::move(established.stream),
        Connection::Labels{"tcp", established.device, established.peer.device});
    return thread != nullptr ? ThreadedConnection::make(*thread, std::move(socket), link) : socket;
  }
  const bool own = established.peer.node.peer.incarnation == identity_.self.peer.incarnation;
  return std::make_shared<RingConnection>(reactor, established.stream->take_socket(),
                                          established.role == Role::dialler
                                              ? RingConnection::Rings::make
                                              : RingConnection::Rings::await,
                                          arena_, Connection::Labels{own ? "self" : "shm"});
}

std::shared_ptr<Connection> Connections::adopt(Established established) {
  std::shared_ptr<Connection> connection = make_connection(established);
  connection->peer = std::move(established.peer.node);
  connection->on_new_lane = events.new_lane;
  connection->on_closed = std::bind_front(&Connections::closed, this);
  identity_.reactor.set_timer(*connection, identity_.reactor.now() + unused_time);
  identity_.reactor.schedule(*connection);
  all_.insert(connection);
  if (established.peer.extra_lane) return connection;

  sweep();
  const Peer& peer = connection->peer.peer;
  std::vector<Incarnation>& known = by_name_[peer.name];
  std::erase_if(known, [&](const Incarnation& each) { return !remembered(each); });
  auto incarnation = std::ranges::find(known, peer.incarnation, &Incarnation::id);
  if (incarnation == known.end()) incarnation = known.insert(known.end(), {peer.incarnation});
  incarnation->open.push_back(connection);
  incarnation->forgotten = false;
  return connection;
}

void Connections::closed(Connection& connection) {
  const auto self = std::static_pointer_cast<Connection>(connection.shared_from_this());
  all_.erase(self);
  const auto known = by_name_.find(connection.peer.peer.name);
  if (known == by_name_.end()) return;
  for (Incarnation& incarnation : known->second) {
    if (std::erase(incarnation.open, self) == 0) continue;
    incarnation.ended = identity_.reactor.now();
    if (connection.broke() && events.broke)
      events.broke(connection.peer.peer, *connection.failure());
  }
}

bool Connections::remembered(const Incarnation& incarnation) const {
  return !incarnation.open.empty() ||
         (!incarnation.forgotten && identity_.reactor.now() - incarnation.ended < memory_);
}

void Connections::sweep() {
  if (by_name_.size() < sweep_at_) return;
  std::erase_if(by_name_, [&](const auto& entry) {
    return std::ranges::none_of(entry.second, std::bind_front(&Connections::remembered, this));
  });
  sweep_at_ = 2 * by_name_.size() + 16;
}

std::shared_ptr<Connection> Connections::find(const Peer& peer, const Connection* except) const {
  const auto known = by_name_.find(peer.name);
  if (known == by_name_.end()) return nullptr;
  const auto incarnation = std::ranges::find(known->second, peer.incarnation, &Incarnation::id);
  return incarnation == known->second.end() ? nullptr : newest_usable(incarnation->open, except);
}

std::shared_ptr<Connection> Connections::find(const std::string& name) const {
  const auto known = by_name_.find(name);
  if (known == by_name_.end()) return nullptr;
  for (auto each = known->second.rbegin(); each != known->second.rend(); ++each) {
    if (auto connection = newest_usable(each->open)) return connection;
  }
  return nullptr;
}

std::optional<std::uint64_t> Connections::successor(const std::string& name) const {
  const auto known = by_name_.find(name);
  if (known == by_name_.end()) return std::nullopt;
  const auto counts = [&](const Incarnation& each) { return remembered(each) && !each.forgotten; };
  if (std::ranges::count_if(known->second, counts) < 2) return std::nullopt;
  return std::find_if(known->second.rbegin(), known->second.rend(), counts)->id;
}

void Connections::forget(const std::string& name,
                         const std::function<bool(std::uint64_t)>& chosen) {
  const auto known = by_name_.find(name);
  if (known == by_name_.end()) return;
  for (Incarnation& incarnation : known->second) incarnation.forgotten |= chosen(incarnation.id);
}

void Connections::forget_predecessors(const Peer& peer) {
  bool earlier = true;
  forget(peer.name, [&](std::uint64_t id) { return earlier &= id != peer.incarnation; });
}

void Connections::stop() {
  listener_->close();
  for (const auto& dial : dials_.alive()) dial->stop();
}

bool Connections::close_idle() {
  for (const auto& connection : all_) connection->close_if_idle();
  return all_.empty();
}

}  // namespace farpoint::detail
