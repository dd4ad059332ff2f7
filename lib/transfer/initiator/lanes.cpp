// The part of Lanes that opens, watches and closes lanes.

#include "transfer/initiator/lanes.hpp"

#include "transfer/socket/ports.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// When a busy lane is silent, all lanes are pinged. If the peer answers on another of the same
// transport and this one stays silent, the link fails. With a single lane a cut cable looks like a
// stopped peer, so the operations' timeouts decide.
constexpr Duration silence_before_ping = 400ms;
constexpr Duration silence_before_cut = 1s;
// Congestion can pause one NIC for longer, so RDMA and threads get a fifth of the timeout, up to
// this.
constexpr Duration longest_silence = 6s;
constexpr Duration ping_again_after = 8s;
// The id of the ping whose answer ends a link that has run out of lanes.
constexpr std::uint64_t last_ping = 1;

/// Returns how long a lane may take to answer, while the owner answers on the first lane.
Duration join_time(const LinkBase& link) {
  return std::clamp<Duration>(link.node().timeout / 8, 4s, 30s);
}

}  // namespace

std::string describe(const RailPair& pair) {
  return fmt::format("{} from {} to {}", pair.local.transport, pair.local.device,
                     quote(pair.remote.device));
}

void Lanes::connect(Start start) {
  const Connection& connection = *start.connection;
  NodeContext& node = link_.node();
  secret_ = std::move(start.secret);
  peer_.threads = connection.peer.threads;
  plan_ = plan_link(node.self, peer_);
  local_ = connection.local();
  transport_ = connection.labels().transport;
  if (!local_ && !plan_.tcp && !plan_.rdma)
    throw Error(errc::unreachable, "its shared memory cannot be used, and no other transport can");
  if (!local_ && plan_.why_not_local.empty() && !plan_.local_transport.empty())
    plan_.why_not_local = "its Unix socket cannot be used";
  if (!local_ && !plan_.why_not_local.empty()) {
    node.log_once(
        LogLevel::info,
        fmt::format("no shared memory with {}, falling back to the network", link_.name()),
        plan_.why_not_local);
  }
  std::string_view rail = software_rail_needed(connection);
  try {
    if (!rail.empty()) node.open_software_rail(rail, connection);
  } catch (const Error& error) {
    missing_rail_ = error;
    rail = {};
  }
  peer_.rails.clear();  // The owner sends the current ones before its welcome.
  add_lane(std::move(start.connection), link_.epoch(), nullptr)
      .channel->control(FrameType::hello, {node.ticket, start.serial}, rail);
}

std::string_view Lanes::software_rail_needed(const Connection& connection) const {
  if (link_.node().forced_path != Path::direct) return {};
  if (connection.local() && link_.node().self.place == peer_.place) return "shm";
  return plan_.tcp && !plan_.rdma ? "tcp" : "";
}

Lane& Lanes::add_lane(std::shared_ptr<Connection> connection, std::uint64_t id, LanePair* pair) {
  Lane& lane = *lanes_.emplace_back(std::make_unique<Lane>());
  lane.pair = pair;
  lane.began = lane.silent_since = link_.now();
  lane.channel = std::make_unique<Channel>(std::move(connection), id, link_);
  lane.channel->on_frame = [this, &lane](const Frame& frame) { link_.receive(lane, frame); };
  lane.channel->on_payload = [this, &lane](const Frame& frame, Pieces& pieces) {
    link_.locate_payload(lane, frame, pieces);
  };
  return lane;
}

void Lanes::welcomed(Lane& lane, std::string_view missing_rail) {
  if (lane.state != Lane::State::joining) return;
  lane.state = Lane::State::ready;
  choices_.clear();
  if (connected()) {
    log::info("link to {}: {} is up", link_.name(), describe(*lane.pair));
    lane.pair->pause.reset();
    return;
  }
  if (!missing_rail.empty())
    missing_rail_ = make_error(errc::unsupported, "it answers {}", quote(missing_rail));
  control_ = &lane;
  set_messages(lane);
  make_pairs(lane.channel->connection());
}

void Lanes::make_pairs(const Connection& connection) {
  const NodeContext& node = link_.node();
  std::string why_not_local = std::move(plan_.why_not_local);
  plan_ = plan_link(node.self, peer_);
  plan_.why_not_local = std::move(why_not_local);
  for (const RailPair& pair : plan_.pairs) {
    const std::string& family = pair.local.transport;
    if (family == "shm" ? local_ : family != "tcp" || node.forced_path == Path::direct)
      pairs_.push_back({pair});
  }
  if (local_) return;

  std::map<std::string, std::uint32_t> ids;
  const auto nic = [&](const std::string& device) {
    RailInfo info;
    info.id = ids.try_emplace(device, ids.size()).first->second;
    info.transport = "tcp";
    info.device = device;
    return info;
  };
  const Connection::Labels& first = connection.labels();
  control_->pair = &pairs_.emplace_back(
      LanePair{{nic(first.local_device), nic(first.remote_device)}, true, {}, control_});
  if (node.interfaces.size() < 2 || secret_.bytes.empty() ||
      same_network(node.self.place, peer_.place))
    return;
  const auto own = usable_addresses(interface_addresses(), node.interfaces);
  for (SocketRoute& route : plan_socket_routes(own, peer_.addresses)) {
    if (route.local_device != first.local_device || route.remote.device != first.remote_device)
      pairs_.push_back({{nic(route.local_device), nic(route.remote.device)}, true, route});
  }
}

void Lanes::join(LanePair& pair) {
  try {
    if (!pair.socket) {
      // The rail may have been rebuilt since the plan was made.
      const std::shared_ptr<Rail>& rail = link_.node().rails.at(pair.local.id);
      const RailEndpoint endpoint = rail->connect(pair.remote);
      send_join(endpoint.connection, pair, encode(rail->info()));
      pair.lane->ucx = endpoint.ucx;
      return;
    }
    const auto dialled = [this, &pair](std::shared_ptr<Connection> connection,
                                       const std::optional<Error>& error) {
      pair.dial.reset();
      error ? pair_failed(pair, *error) : send_join(std::move(connection), pair, {});
    };
    DialTarget target{.intent = {link_.peer().incarnation, secret_, true}};
    if (pair.route) {
      target.addresses = {pair.route->remote};
      target.binding = pair.route->binding;
    } else {
      target.addresses = peer_.addresses;
      target.same_network = same_network(link_.node().self.place, peer_.place);
      std::ranges::stable_partition(target.addresses, [&](const NodeAddress& address) {
        return address.device == pair.remote.device;
      });
    }
    pair.dial = link_.node().dial(std::move(target), dialled);
  } catch (const Error& error) {
    pair_failed(pair, error);
  }
}

void Lanes::send_join(std::shared_ptr<Connection> connection, LanePair& pair,
                      std::string_view text) {
  pair.lane = &add_lane(std::move(connection), random_id(), &pair);
  pair.lane->channel->control(FrameType::join, {.id = other_end(link_.epoch())}, text);
  // The answer to this tells a lane that does not work from an owner that is stopped.
  control_->channel->control(FrameType::ping);
  link_.wake_at(link_.now() + join_time(link_));
}

void Lanes::pair_failed(LanePair& pair, const Error& why) {
  last_error_ =
      make_error(why.code() == errc::resource_limit ? errc::resource_limit : errc::unreachable,
                 "{}: {}", describe(pair), why.what());
  log::info("link to {}: avoiding {}", link_.name(), last_error_->what());
  pair.retry_at = link_.now() + pair.pause.next();
  link_.wake_at(pair.retry_at);
  link_.schedule();
  choices_.clear();
  if (const auto& watch = link_.node().rail_watch; watch && is_rdma(pair.local.transport))
    watch->connection_failed(link_.node().rails.at(pair.local.id)->info());
}

void Lanes::drop(Lane& lane, const Error& why) {
  if (std::exchange(lane.state, Lane::State::leaving) == Lane::State::joining || !settled_) {
    pair_failed(*lane.pair, why);
  } else {
    log::info("link to {}: {} ended while idle: {}", link_.name(), describe(*lane.pair),
              why.what());
  }
  lane.pair->lane = nullptr;
  if (messages_ == &lane) set_messages(*control_);
  choices_.clear();
  control_->channel->control(FrameType::lane_ended, {.id = other_end(lane.channel->id())});
  link_.schedule();
}

// A dying owner's lanes may fail before its first connection does, and that is `peer_lost`. So the
// lanes get the blame only once the owner has answered.
void Lanes::give_up() {
  if (!exhausted_) control_->channel->control(FrameType::ping, {.id = last_ping});
  exhausted_ = last_error_;
}

void Lanes::on_pong(std::uint64_t id) {
  if (id == last_ping && exhausted_) link_.fail(*exhausted_);
}

void Lanes::set_messages(Lane& lane) {
  messages_ = &lane;
  only_messages_ = {&lane};
}

bool Lanes::acknowledged_before(std::uint64_t serial) const {
  const auto clear = [&](const auto& sent) {
    return sent.empty() || sent.front()->serial > serial;
  };
  return std::ranges::all_of(
      lanes_, [&](const auto& lane) { return clear(lane->frames) && clear(lane->batches); });
}

void Lanes::set_remote_rail(const RailInfo& rail) {
  if (!connected() && peer_.rails.size() < max_recorded_rails) peer_.rails.push_back(rail);
  for (LanePair& pair : pairs_) {
    if (pair.socket || pair.remote.id != rail.id || pair.remote.generation >= rail.generation)
      continue;
    if (pair.lane != nullptr) {
      pair.lane->channel->fail(
          make_error(errc::unreachable, "its rail on {} was rebuilt", quote(rail.device)));
    }
    pair.remote = rail;
  }
  retry_pairs();
}

void Lanes::ended_by_owner(std::uint64_t id) {
  for (const auto& lane : lanes_) {
    if (lane->channel->id() == id)
      lane->channel->fail(Error(errc::peer_lost, "it has lost a lane"));
  }
}

void Lanes::retry_pairs() {
  for (LanePair& pair : pairs_) {
    pair.retry_at = {};
    pair.pause.reset();
  }
  choices_.clear();
}

void Lanes::run(const std::optional<Error>& dismissal) {
  for (const auto& lane : lanes_) {
    const auto& failure = lane->channel->failure();
    if (!failure || lane->state == Lane::State::leaving) continue;
    // Nobody can tell what has arrived of a busy lane's work.
    if (lane == lanes_.front() || lane.get() == services_ || lane->busy()) {
      link_.fail(dismissal.value_or(*failure));
      return;
    }
    drop(*lane, *failure);
  }
  std::erase_if(lanes_, [](const auto& lane) {
    if (lane->state != Lane::State::leaving) return false;
    lane->drop_keys();
    lane->channel->close();
    return lane->channel->closed();
  });
  if (!settled_ && probe_began_ != Deadline::max() && !link_.failure()) probe();
  if (messages_ != control_ || !is_rdma(transport_) || control_->busy()) return;
  for (const auto& lane : lanes_) {
    if (lane->state == Lane::State::ready && lane->pair->local.transport == transport_)
      return set_messages(*lane);
  }
}

void Lanes::on_timer(Deadline now, bool awaits_answer) {
  link_.schedule();
  if (!connected()) return;
  expire_joins(now);
  for (LanePair& pair : pairs_) {
    if (pair.retry_at > now) {
      link_.wake_at(pair.retry_at);
    } else if (std::exchange(pair.retry_at, {}) != Deadline{}) {
      choices_.clear();
    }
  }
  if (stripes_) watch_silence(now, awaits_answer);
}

void Lanes::expire_joins(Deadline now) {
  for (const auto& lane : lanes_) {
    if (lane->state != Lane::State::joining) continue;
    // Time counts from when the owner was last known to be silent on the first lane too.
    if (control_->answered < lane->began) lane->silent_since = now;
    if (now >= lane->silent_since + join_time(link_)) {
      drop(*lane, Error(errc::unreachable, "no answer"));
    } else {
      link_.wake_at(lane->silent_since + join_time(link_));
    }
  }
}

void Lanes::watch_silence(Deadline now, bool awaits_answer) {
  const auto watched = [&](const auto& lane) {
    return lane->state == Lane::State::ready && lane->pair->local.transport == transport_;
  };
  Deadline latest{};
  for (const auto& lane : lanes_) {
    if (watched(lane)) latest = std::max(latest, lane->answered);
  }
  // A progress thread that waits for a CPU or a page silences its lanes alone, as a cut does.
  const bool threaded = link_.node().self.threads > 1 || peer_.threads > 1;
  const Duration patience =
      is_rdma(transport_) || threaded
          ? std::clamp(link_.node().timeout / 5, silence_before_cut, longest_silence)
          : silence_before_cut;
  bool ping = false;
  for (const auto& lane : lanes_) {
    if (!watched(lane) || (!lane->busy() && !(awaits_answer && lane.get() == control_))) continue;
    link_.wake_at(now + silence_before_ping / 4);
    if (now - lane->silent_since < silence_before_ping ||
        lane->channel->connection().silence() < silence_before_ping) {
      lane->suspect_since = Deadline::max();
      continue;
    }
    ping = true;
    if (latest > lane->silent_since + silence_before_ping)
      lane->suspect_since = std::min(lane->suspect_since, now);
    if (lane->suspect_since <= now - patience) {
      link_.fail(make_error(errc::unreachable,
                            "{} fell silent while other rails answer; connect again to use those",
                            describe(*lane->pair)));
      return;
    }
  }
  // Keep one ping outstanding, so that they do not pile up for a stopped owner.
  if (!ping || (pinged_ > latest && now - pinged_ < ping_again_after)) return;
  pinged_ = now;
  for (const auto& lane : lanes_) {
    if (watched(lane)) lane->channel->control(FrameType::ping);
  }
}

void Lanes::hang_up(const Error& why) {
  for (LanePair& pair : pairs_) {
    if (pair.dial) pair.dial->stop();
  }
  if (lanes_.empty()) return;
  Channel& first = *lanes_.front()->channel;
  first.control(FrameType::hang_up);
  // The connection itself may be what has failed, so the next link dials a new one.
  if (!local_ && why.code() != errc::cancelled && !lanes_.front()->dismissed)
    first.connection().retire();
}

bool Lanes::close(bool rings_too) {
  bool closed = true;
  for (const auto& lane : lanes_) {
    lane->drop_keys();
    if (rings_too || lane->pair != nullptr) lane->channel->close();
    closed &= lane->channel->closed();
  }
  return closed;
}

void Lanes::clear() {
  control_ = messages_ = services_ = nullptr;
  only_messages_.clear();
  choices_.clear();
  lanes_.clear();
  pairs_.clear();
}

}  // namespace farpoint::detail
