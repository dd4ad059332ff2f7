#include "transfer/initiator/lanes.hpp"

#include <limits>

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// How long a transport is tried before the next one, and how long an added lane may take to answer.
constexpr Duration join_time = 4s;
constexpr Duration first_rejoin_pause = 500ms;
constexpr Duration last_rejoin_pause = 8s;
// When a busy lane is silent, all lanes are pinged. If the peer answers on another and this one
// stays silent, the link fails. With a single lane a cut cable looks like a stopped peer, so the
// operations' timeouts decide.
constexpr Duration silence_before_ping = 400ms;
constexpr Duration silence_before_cut = 1s;

std::string describe(const RailPair& pair) {
  return fmt::format("{} from {} to {}", pair.local.transport, pair.local.device,
                     quote(pair.remote.device));
}

bool has_key(const Import& import, const RailInfo& rail) {
  return std::ranges::any_of(import.keys, [&](const RailKey& key) {
    return key.rail == rail.id && key.generation == rail.generation;
  });
}

}  // namespace

Lanes::Lanes(LinkBase& link, std::uint64_t serial)
    : link_(link), link_serial_(serial), rejoin_pause_(first_rejoin_pause, last_rejoin_pause) {}

void Lanes::connect() {
  began_ = link_.now();
  plan_ = plan_link(link_.node().self, link_.peer_info());
  if (!plan_.local_transport.empty()) {
    try {
      connect_rings();
      return;
    } catch (const Error& error) {
      // Do not try the network for a dead peer: another process may have its ports by now.
      if (error.code() == errc::peer_lost) throw;
      last_error_ = error;
      plan_.why_not_local = error.what();
    }
  }
  std::erase_if(plan_.pairs, [](const RailPair& pair) { return pair.local.transport == "shm"; });
  if (!join_next_family()) throw Error(*last_error_);
  if (!plan_.why_not_local.empty()) {
    link_.node().log_once(
        LogLevel::info,
        fmt::format("no shared memory with {}, falling back to the network", link_.name()),
        plan_.why_not_local);
  }
}

void Lanes::connect_rings() {
  auto lane = std::make_unique<Lane>();
  lane->channel = link_.node().connect_local(link_.peer().incarnation);
  lane->channel->on_frame = [this](const Frame& frame) { link_.receive(frame); };
  untried_ = plan_.pairs.size();
  send_hello(*lanes_.emplace_back(std::move(lane)), {});
}

bool Lanes::join_next_family() {
  const std::size_t before = lanes_.size();
  while (untried_ < plan_.pairs.size() && lanes_.size() == before) {
    const std::string family = plan_.pairs[untried_].local.transport;
    for (; untried_ < plan_.pairs.size() && plan_.pairs[untried_].local.transport == family;
         ++untried_) {
      join(plan_.pairs[untried_], false);
    }
  }
  next_family_at_ = untried_ < plan_.pairs.size() ? link_.now() + join_time : Deadline::max();
  link_.wake_at(next_family_at_);
  return lanes_.size() != before;
}

void Lanes::join(const RailPair& pair, bool demanded) {
  try {
    if (last_id_ == std::numeric_limits<std::uint16_t>::max())
      throw Error(errc::unreachable, "too many lanes have failed");
    // The rail may have been rebuilt since the plan was made.
    auto channel = std::make_unique<RailChannel>(link_.node().rails.at(pair.local.id), pair.remote);
    Lane& lane = *lanes_.emplace_back(std::make_unique<Lane>());
    lane.pair = &pair;
    lane.demanded = demanded;
    lane.ucx = channel.get();
    lane.channel = std::move(channel);
    send_hello(lane, lane.ucx->rail().info());
  } catch (const Error& error) {
    last_error_ =
        make_error(error.code() == errc::resource_limit ? errc::resource_limit : errc::unreachable,
                   "{}: {}", describe(pair), error.what());
  }
}

void Lanes::send_hello(Lane& lane, const RailInfo& rail) {
  lane.id = ++last_id_;
  lane.silent_since = link_.now();
  lane.channel->bind(link_, link_.epoch(), lane.id);
  Hello hello = link_.node().hello(rail);
  hello.serial = link_serial_;
  hello.target = link_.peer().incarnation;
  lane.channel->control(FrameType::hello, {connected() ? 1U : 0U, wire_version}, encode(hello));
  link_.wake_at(lane.silent_since + join_time);
}

std::string Lanes::reason(const Lane& lane) const {
  if (lane.pair == nullptr || lane.pair->local.transport == "shm")
    return "the peer is on this host";
  std::string why = lane.demanded ? "the segment needs this rail"
                    : transport_ == plan_.pairs.front().local.transport || !last_error_
                        ? fmt::format("{} is the best transport that both offer", transport_)
                        : fmt::format("a better transport failed ({})", last_error_->what());
  if (!plan_.why_not_local.empty())
    why += fmt::format(", and no shared memory ({})", plan_.why_not_local);
  return several() ? why + "; of the rails that answer, these are nearest to the memory" : why;
}

Lane* Lanes::find(std::uint16_t id) const {
  for (const auto& lane : lanes_) {
    if (lane->id == id) return lane->state == Lane::State::leaving ? nullptr : lane.get();
  }
  return nullptr;
}

Lane* Lanes::lane_of(const RailPair& pair) const {
  for (const auto& lane : lanes_) {
    if (lane->pair == &pair && lane->state != Lane::State::leaving) return lane.get();
  }
  return nullptr;
}

void Lanes::welcomed(Lane& lane) {
  if (lane.state != Lane::State::joining) return;
  lane.state = Lane::State::ready;
  choices_.clear();
  if (lane.pair != nullptr) log::info("link to {}: {} is up", link_.name(), describe(*lane.pair));
  if (connected() || decide_at_ != Deadline::max()) return;
  // Give the other lanes a little longer to answer, so that the first transfer can use them too.
  const Deadline now = link_.now();
  decide_at_ = now + std::clamp<Duration>(2 * (now - began_), 100ms, 1s);
  link_.wake_at(decide_at_);
}

void Lanes::drop(Lane& lane, const Error& why) {
  lane.state = Lane::State::leaving;
  link_.schedule();
  last_error_ = why;
  if (lane.pair == nullptr) return;
  last_error_ = make_error(errc::unreachable, "{}: {}", describe(*lane.pair), why.what());
  log::info("link to {}: avoiding {}", link_.name(), last_error_->what());
  if (lane.demanded) link_.fail(*last_error_);
  report_failure(lane.ucx->rail().info(), connected());
}

void Lanes::report_failure(const RailInfo& rail, bool peer_lives) {
  if (const auto& watch = link_.node().rail_watch) watch->connection_failed(rail, peer_lives);
}

bool Lanes::acknowledged_before(std::uint64_t serial) const {
  const auto clear = [&](const auto& sent) {
    return sent.empty() || sent.front()->serial > serial;
  };
  return std::ranges::all_of(
      lanes_, [&](const auto& lane) { return clear(lane->frames) && clear(lane->batches); });
}

void Lanes::replace_remote(const RailInfo& rail) {
  for (RailPair& pair : plan_.pairs) {
    if (pair.remote.id != rail.id || pair.remote.generation >= rail.generation) continue;
    Lane* const lane = lane_of(pair);
    if (lane != nullptr && lane->state == Lane::State::ready) {
      link_.fail(make_error(errc::unreachable, "its rail on {} was rebuilt", quote(rail.device)));
      return;
    }
    if (lane != nullptr) lane->state = Lane::State::leaving;
    pair.remote = rail;
  }
  rejoin_soon();
}

void Lanes::rejoin_soon() {
  rejoin_pause_.reset();
  rejoin_at_ = link_.now();
  link_.wake_at(rejoin_at_);
}

void Lanes::run() {
  for (const auto& lane : lanes_) {
    if (const auto& failure = lane->channel->failure();
        failure && lane->state != Lane::State::leaving) {
      if (lane->state == Lane::State::ready) {
        link_.fail(*failure);
        return;
      }
      drop(*lane, *failure);
    }
  }
  if (!connected()) pick_control_lane();
  std::erase_if(lanes_, [](const auto& lane) {
    if (lane->state != Lane::State::leaving) return false;
    lane->channel->close();
    return lane->channel->closed();
  });
  if (connected() && control_->pair != nullptr && rejoin_at_ == Deadline::max() &&
      std::ranges::any_of(plan_.pairs, [&](const RailPair& pair) {
        return pair.local.transport == transport_ && lane_of(pair) == nullptr;
      })) {
    rejoin_at_ = link_.now() + rejoin_pause_.next();
    link_.wake_at(rejoin_at_);
  }
}

void Lanes::pick_control_lane() {
  const auto in = [](Lane::State state) {
    return [state](const auto& lane) { return lane->state == state; };
  };
  const bool joining = std::ranges::any_of(lanes_, in(Lane::State::joining));
  const auto best = std::ranges::find_if(lanes_, in(Lane::State::ready));
  const Deadline now = link_.now();
  if (best == lanes_.end()) {
    if ((!joining || now >= next_family_at_) && !join_next_family() && !joining)
      link_.fail(*last_error_);
    return;
  }
  if (joining && now < decide_at_) return;
  control_ = best->get();
  only_control_ = {control_};
  transport_ = control_->pair == nullptr ? plan_.local_transport : control_->pair->local.transport;
  for (const auto& lane : lanes_) {
    if (lane->pair == nullptr || lane->pair->local.transport == transport_) continue;
    if (lane->state == Lane::State::joining) drop(*lane, Error(errc::unreachable, "no answer"));
    lane->state = Lane::State::leaving;
  }
  if (transport_ == "tcp" && plan_.pairs.front().local.transport != "tcp") {
    link_.node().log_once(LogLevel::warn, fmt::format("falling back to tcp for {}", link_.name()),
                          last_error_->what());
    for (const RailPair& pair : plan_.pairs) {
      if (pair.local.transport != "tcp") report_failure(pair.local, true);
    }
  }
}

void Lanes::rejoin() {
  rejoin_at_ = Deadline::max();
  for (const RailPair& pair : plan_.pairs) {
    if (pair.local.transport == transport_ && control_->pair != nullptr && lane_of(pair) == nullptr)
      join(pair, false);
  }
}

void Lanes::on_timer(Deadline now, bool awaits_answer) {
  link_.schedule();
  if (!connected()) {
    if (const Deadline next = std::min(next_family_at_, decide_at_); next > now)
      link_.wake_at(next);
    if (decide_at_ > now) link_.wake_at(decide_at_);
    return;
  }
  for (const auto& lane : lanes_) {
    // A transfer is waiting for a `demanded` lane, so that transfer's timeout applies instead.
    if (lane->state != Lane::State::joining || lane->demanded) continue;
    if (now >= lane->silent_since + join_time) {
      drop(*lane, Error(errc::unreachable, "no answer"));
    } else {
      link_.wake_at(lane->silent_since + join_time);
    }
  }
  if (now >= rejoin_at_) rejoin();
  link_.wake_at(rejoin_at_);
  if (several() && control_->pair != nullptr) watch_silence(now, awaits_answer);
}

void Lanes::watch_silence(Deadline now, bool awaits_answer) {
  Deadline latest{};
  for (const auto& lane : lanes_) {
    if (lane->state == Lane::State::ready) latest = std::max(latest, lane->answered);
  }
  bool ping = false;
  for (const auto& lane : lanes_) {
    if (!lane->busy() && !(awaits_answer && lane.get() == control_)) continue;
    link_.wake_at(now + silence_before_ping / 4);
    if (now - lane->silent_since < silence_before_ping) {
      lane->suspect_since = Deadline::max();
      continue;
    }
    ping = true;
    if (latest > lane->silent_since + silence_before_ping)
      lane->suspect_since = std::min(lane->suspect_since, now);
    if (lane->suspect_since <= now - silence_before_cut) {
      link_.fail(make_error(errc::unreachable,
                            "{} fell silent while other rails answer; connect again to use those",
                            describe(*lane->pair)));
      return;
    }
  }
  // Keep one ping outstanding, so that they do not pile up for a stopped owner.
  if (!ping || (pinged_ > latest && now - pinged_ < last_rejoin_pause)) return;
  pinged_ = now;
  for (const auto& lane : lanes_) {
    if (lane->state == Lane::State::ready) lane->channel->control(FrameType::ping);
  }
}

std::vector<Lane*> Lanes::candidates(Use use, const Import& import) {
  const bool rings = control_->pair == nullptr;
  std::string family = rings ? "" : transport_;
  if (use == Use::nic_atomic) family.clear();
  std::vector<Lane*> ready;
  bool joining = false;
  for (const RailPair& pair : plan_.pairs) {
    if (use == Use::nic_atomic && pair.remote.id != import.segment.atomic_rail) continue;
    if (use != Use::frames && !has_key(import, pair.remote)) continue;
    if (family.empty()) family = pair.local.transport;
    if (pair.local.transport != family) continue;
    // Open only one pair of rails on a transport that the link does not otherwise use.
    if ((rings || family != transport_) && ready.empty() && !joining && lane_of(pair) == nullptr)
      join(pair, true);
    Lane* const lane = lane_of(pair);
    if (lane != nullptr && lane->state == Lane::State::ready) ready.push_back(lane);
    joining |= lane != nullptr && lane->state == Lane::State::joining;
  }
  if (ready.empty() && !joining) {
    const std::optional<Error>& why = last_error_ ? last_error_ : plan_.incompatibility;
    throw make_error(last_error_ || !why ? errc::unreachable : errc::incompatible_peer,
                     "no rail reaches segment {} of {} for {}{}", quote(import.segment.name),
                     quote(import.peer), use == Use::nic_atomic ? "NIC atomics" : "direct access",
                     why ? fmt::format(": {}", why->what()) : "");
  }
  return ready;
}

const std::vector<Lane*>& Lanes::choose(Use use, const Import& import,
                                        const std::string& local_location) {
  if (use == Use::frames && (!several() || control_->pair == nullptr)) return only_control_;
  // Frames need no key, so all segments at one location share a choice.
  const bool by_location = use == Use::frames;
  auto& chosen =
      choices_[{use, by_location ? 0 : import.handle,
                by_location ? local_location + import.segment.location : local_location}];
  if (!chosen.empty()) return chosen;
  const std::vector<Lane*> ready = candidates(use, import);
  std::vector<const RailPair*> pairs(ready.size());
  std::ranges::transform(ready, pairs.begin(), &Lane::pair);
  for (const std::size_t i : choose_pairs(pairs, link_.node().self, local_location,
                                          link_.peer_info(), import.segment.location)) {
    chosen.push_back(ready[i]);
    log::info("link to {}: {} is nearest to {} here and to {} there, of the rails that answer",
              link_.name(), describe(*pairs[i]), local_location, import.segment.location);
  }
  return chosen;
}

void Lanes::forget(const Import& import) {
  for (const auto& lane : lanes_) lane->keys.erase(import.handle);
  choices_.clear();
}

bool Lanes::close(bool rings_too) {
  bool closed = true;
  for (const auto& lane : lanes_) {
    lane->keys.clear();
    if (rings_too || lane->pair != nullptr) lane->channel->close();
    closed &= lane->channel->closed();
  }
  return closed;
}

void Lanes::clear() {
  control_ = nullptr;
  only_control_.clear();
  choices_.clear();
  lanes_.clear();
}

}  // namespace farpoint::detail
