#include "membership/membership.hpp"

#include "base/log.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

constexpr std::size_t remembered_ends = 65'536;
constexpr std::size_t remembered_losses = 256;
// The watch runs this long after a barrier, so that a series of barriers shares one watch.
constexpr Duration watch_linger = std::chrono::seconds(2);

}  // namespace

Membership::Membership(DirectoryContext& context, RecordPublisher& publisher,
                       std::function<void(PeerEvent)> on_event, std::function<void()> on_loss)
    : context_(context),
      publisher_(publisher),
      on_event_(std::move(on_event)),
      on_loss_(std::move(on_loss)) {}

std::vector<Peer> Membership::peers() {
  const PrefixWatch::Update update{.started = Clock::now(),
                                   .listing = context_.store->list(keys::nodes)};
  std::unique_lock lock(mutex_);
  apply_listing(update);
  std::vector<Presence> presences;
  for (const auto& [incarnation, member] : members_) {
    if (!member.ending) presences.push_back(member.presence);
  }
  probe_members(lock, presences);

  std::map<std::string_view, const Member*> by_name;
  for (const auto& [incarnation, member] : members_) {
    if (member.ending || member.peer.name == context_.name) continue;
    const Member*& holder = by_name[member.peer.name];
    if (holder == nullptr || holder->listed_at < member.listed_at) holder = &member;
  }
  std::vector<Peer> peers;
  peers.reserve(by_name.size());
  for (const auto& [name, member] : by_name) peers.push_back(member->peer);
  return peers;
}

void Membership::start_events() {
  const std::scoped_lock lock(mutex_);
  if (events_since_) return;
  const Deadline now = Clock::now();
  start_watch();
  events_since_ = now;
  watch_->list_again();
}

void Membership::add_node(const NodeRecord& node) {
  const std::scoped_lock lock(mutex_);
  if (const Member* member = add_member(node)) schedule_probes(member->due);
}

void Membership::begin_barrier() {
  const std::scoped_lock lock(mutex_);
  start_watch();
  if (active_barriers_++ > 0) return;
  context_.timers.cancel(watch_end_);
  for (auto& [incarnation, member] : members_)
    member.due = std::min(member.due, next_probe(member));
  schedule_probes(earliest_probe());
}

void Membership::end_barrier() {
  const std::scoped_lock lock(mutex_);
  if (--active_barriers_ > 0 || events_since_) return;
  watch_end_ = context_.timers.post_at(deadline_after(watch_linger), [this] {
    const std::scoped_lock ending(mutex_);
    if (active_barriers_ > 0 || events_since_) return;
    watch_.reset();
    watch_has_listed_ = false;
    for (auto& [incarnation, member] : members_) member.watched = false;
  });
}

std::optional<Peer> Membership::loss_since(BarrierTimes times, std::size_t members) {
  const std::scoped_lock lock(mutex_);
  for (const Loss& loss : losses_) {
    if (loss.noticed < times.losses_since) continue;
    if (loss.alive_at >= times.start) return loss.peer;
    // The peer may have died before this barrier began. That matters only if too few nodes remain.
    const auto others =
        std::ranges::count(members_, false, [](auto& m) { return m.second.ending; });
    if (watch_has_listed_ && static_cast<std::size_t>(others) + 1 < members) return loss.peer;
  }
  return std::nullopt;
}

bool Membership::is_lost_since(std::uint64_t incarnation, Deadline time) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(losses_, [&](const Loss& loss) {
    return loss.peer.incarnation == incarnation && loss.noticed >= time;
  });
}

void Membership::start_watch() {
  if (watch_) return;
  watch_ = std::make_unique<PrefixWatch>(
      context_, std::string(keys::nodes),
      std::bind_front(&Membership::on_update, this, ++watches_started_));
}

void Membership::on_update(std::uint64_t watch, const PrefixWatch::Update& update) {
  const std::scoped_lock lock(mutex_);
  if (!watch_ || watch != watches_started_) return;
  if (update.failure) {
    last_outage_ = Clock::now();
    return;
  }
  apply_listing(update);
  for (auto& [incarnation, member] : members_) member.watched |= member.listed;
  if (!std::exchange(watch_has_listed_, true) && !losses_.empty()) context_.timers.post(on_loss_);
  if (!events_flowing_ && events_since_ && update.started >= *events_since_) {
    events_flowing_ = true;
    // Probe every member again before reporting it as joined, since it may have died.
    for (auto& [incarnation, member] : members_) member.due = member.probed_at = {};
    schedule_probes({});
  }
}

void Membership::apply_listing(const PrefixWatch::Update& update) {
  const Deadline now = Clock::now();
  std::unordered_map<std::string, Parsed> parsed;
  for (const Store::Entry& entry : update.listing.entries) {
    const auto known = parsed_.find(entry.key);
    const bool same = known != parsed_.end() && known->second.revision == entry.revision &&
                      !outlived_its_loss(known->second.incarnation, update.started);
    const std::uint64_t incarnation = same ? known->second.incarnation : apply_entry(entry);
    parsed[entry.key] = {entry.revision, incarnation};
    if (const auto member = members_.find(incarnation); member != members_.end()) {
      member->second.listed = true;
      member->second.listed_at = now;
      // A record that was written since the last listing is no stale one from an earlier job.
      if (!same) member->second.alive_at = std::max(member->second.alive_at, listed_at_);
    }
  }
  parsed_ = std::move(parsed);
  listed_at_ = std::max(listed_at_, update.started);

  const Store::Entry* own = find_entry(update.listing, keys::node(context_.name));
  if (own == nullptr) publisher_.check_now();
  if (own == nullptr || own->revision != own_revision_.value_or(own->revision)) last_outage_ = now;
  if (own != nullptr) own_revision_ = own->revision;

  for (auto& [incarnation, member] : members_) {
    // A listing that began before the member was last seen does not show that its record is gone.
    if (member.listed && member.listed_at < update.started) {
      member.listed = false;
      member.unanswered = 0;
      member.due = {};
    }
  }
  schedule_probes(earliest_probe());
}

// Returns the incarnation in a node's record, and zero for a tombstone or a damaged record.
std::uint64_t Membership::apply_entry(const Store::Entry& entry) try {
  if (!entry.key.starts_with(keys::tombstones)) {
    const NodeRecord node = decode_node(entry);
    add_member(node);
    return node.presence.incarnation;
  }
  const Peer peer = decode_tombstone(entry);
  if (peer.incarnation != context_.incarnation && !ended_.contains(peer.incarnation)) {
    // The node may have joined and left between two listings.
    members_.try_emplace(peer.incarnation,
                         Member{.peer = peer, .presence = {}, .joined_later = events_flowing_});
  }
  end(peer.incarnation, PeerEvent::Kind::left);
  return 0;
} catch (const Error& error) {
  context_.timers.post([error] { log::warn("ignoring a record: {}", error.what()); });
  return 0;
}

Membership::Member* Membership::add_member(const NodeRecord& node) {
  const std::uint64_t incarnation = node.presence.incarnation;
  if (incarnation == context_.incarnation) return nullptr;
  const auto [found, added] = members_.try_emplace(incarnation);
  Member& member = found->second;
  if (added) {
    const auto ended = ended_.find(incarnation);
    member = {.peer = node.info.peer,
              .presence = node.presence,
              .lease = node.lease,
              .added_at = Clock::now(),
              .refusal_is_death_until = ended != ended_.end() ? ended->second : Deadline{},
              .joined_later = events_flowing_,
              .returned = ended != ended_.end()};
    const Presence own = context_.presence.get();
    // A peer that started after this node cannot be a stale record from an earlier job.
    if (node.presence.place.boot_id == own.place.boot_id && node.presence.born > own.born) {
      member.alive_at = std::min(Deadline(Duration(node.presence.born)), Clock::now());
    }
  }
  member.presence.addresses = node.presence.addresses;
  member.listed = true;
  member.listed_at = Clock::now();
  return &member;
}

// A firewall that resets connections makes a live node look killed, but that node keeps its lease.
bool Membership::outlived_its_loss(std::uint64_t incarnation, Deadline listed_at) const {
  const auto ended = ended_.find(incarnation);
  return ended != ended_.end() && ended->second != Deadline{} && ended->second < listed_at &&
         !members_.contains(incarnation);
}

void Membership::announce(Member& member) {
  if (member.returned || std::exchange(member.announced, true) || !on_event_) return;
  context_.timers.post_callback(
      [this, event = PeerEvent{PeerEvent::Kind::joined, member.peer}] { on_event_(event); });
}

void Membership::announce_joined() {
  if (!events_flowing_) return;
  // Report a restarted node as joined only after the end of its previous incarnation.
  std::unordered_set<std::string_view> going;
  for (const auto& [incarnation, member] : members_) {
    if (member.ending || member.unanswered > 0) going.insert(member.peer.name);
  }
  for (auto& [incarnation, member] : members_) {
    if (member.probed_at != Deadline{} && !going.contains(member.peer.name)) announce(member);
  }
}

// `how` is empty if the member's end is not to be reported.
void Membership::end(std::uint64_t incarnation, std::optional<PeerEvent::Kind> how) {
  auto found = members_.extract(incarnation);
  if (!found) return;
  Member& member = found.mapped();
  ended_[incarnation] = member.presumed_dead ? member.refusal_is_death_until : Deadline{};
  if (member.returned) return;
  ended_order_.push_back(incarnation);
  if (ended_order_.size() > remembered_ends) {
    ended_.erase(ended_order_.front());
    ended_order_.pop_front();
  }
  if (!how) return;

  if (member.joined_later) announce(member);
  if (member.announced && on_event_) {
    context_.timers.post_callback(
        [this, event = PeerEvent{*how, member.peer}] { on_event_(event); });
  }
  if (how == PeerEvent::Kind::lost && member.alive_at != Deadline{}) {
    member.peer.metadata = {};
    losses_.push_back({std::move(member.peer), member.suspected_at, member.alive_at});
    if (losses_.size() > remembered_losses) losses_.pop_front();
    context_.timers.post(on_loss_);
  }
}

}  // namespace farpoint::detail
