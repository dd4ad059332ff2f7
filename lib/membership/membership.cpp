#include "membership/membership.hpp"

#include "base/log.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

constexpr std::size_t remembered_ends = 65'536;
constexpr std::size_t remembered_losses = 256;
// Barriers come in runs, which then share one watch.
constexpr Duration watch_linger = std::chrono::seconds(2);

}  // namespace

Membership::Membership(DirectoryContext& context, Keeper& keeper,
                       std::function<void(PeerEvent)> on_event, std::function<void()> on_loss)
    : context_(context),
      keeper_(keeper),
      on_event_(std::move(on_event)),
      on_loss_(std::move(on_loss)) {}

std::vector<Peer> Membership::peers() {
  const PrefixWatch::Sight sight{.started = Clock::now(),
                                 .listing = context_.store->list(keys::nodes)};
  std::unique_lock lock(mutex_);
  absorb(sight);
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

void Membership::introduce(const NodeRecord& node) {
  const std::scoped_lock lock(mutex_);
  if (const Member* member = admit(node)) plan_patrol(member->due);
}

void Membership::begin_vigil() {
  const std::scoped_lock lock(mutex_);
  start_watch();
  if (vigils_++ > 0) return;
  context_.clock.cancel(watch_end_);
  Deadline first = Deadline::max();
  for (auto& [incarnation, member] : members_) {
    member.due = std::min(member.due, next_probe(member));
    first = std::min(first, member.due);
  }
  plan_patrol(first);
}

void Membership::end_vigil() {
  const std::scoped_lock lock(mutex_);
  if (--vigils_ > 0 || events_since_) return;
  watch_end_ = context_.clock.post_at(deadline_after(watch_linger), [this] {
    const std::scoped_lock ending(mutex_);
    if (vigils_ > 0 || events_since_) return;
    watch_.reset();
    watch_has_listed_ = false;
    for (auto& [incarnation, member] : members_) member.watched = false;
  });
}

std::optional<Peer> Membership::loss_since(Wait wait, std::size_t members) {
  const std::scoped_lock lock(mutex_);
  for (const Loss& loss : losses_) {
    if (loss.noticed < wait.horizon) continue;
    if (loss.alive_at >= wait.start) return loss.peer;
    // It may have died before the barrier began, and then matters only if it is needed.
    const auto others =
        std::ranges::count(members_, false, [](auto& m) { return m.second.ending; });
    if (watch_has_listed_ && static_cast<std::size_t>(others) + 1 < members) return loss.peer;
  }
  return std::nullopt;
}

void Membership::start_watch() {
  if (watch_) return;
  watch_ = std::make_unique<PrefixWatch>(
      context_, std::string(keys::nodes),
      std::bind_front(&Membership::on_sight, this, ++watches_started_));
}

void Membership::on_sight(std::uint64_t watch, const PrefixWatch::Sight& sight) {
  const std::scoped_lock lock(mutex_);
  if (!watch_ || watch != watches_started_) return;
  if (sight.failure) {
    shaken_at_ = Clock::now();
    return;
  }
  absorb(sight);
  for (auto& [incarnation, member] : members_) member.watched |= member.listed;
  if (!std::exchange(watch_has_listed_, true) && !losses_.empty()) context_.clock.post(on_loss_);
  if (!events_flowing_ && events_since_ && sight.started >= *events_since_) {
    events_flowing_ = true;
    // What was known of them may be old, and the dead are not to be reported as joined.
    for (auto& [incarnation, member] : members_) member.due = member.probed_at = {};
    plan_patrol({});
  }
}

void Membership::absorb(const PrefixWatch::Sight& sight) {
  const Deadline now = Clock::now();
  std::unordered_map<std::string, Parsed> parsed;
  for (const Store::Entry& entry : sight.listing.entries) {
    const auto known = parsed_.find(entry.key);
    const bool same = known != parsed_.end() && known->second.revision == entry.revision;
    const std::uint64_t incarnation = same ? known->second.incarnation : absorb_entry(entry);
    parsed[entry.key] = {entry.revision, incarnation};
    if (const auto member = members_.find(incarnation); member != members_.end()) {
      member->second.listed = true;
      member->second.listed_at = now;
    }
  }
  parsed_ = std::move(parsed);

  const Store::Entry* own = find_entry(sight.listing, keys::node(context_.name));
  if (own == nullptr) keeper_.check_now();
  if (own == nullptr || own->revision != own_revision_.value_or(own->revision)) shaken_at_ = now;
  if (own != nullptr) own_revision_ = own->revision;

  Deadline first = Deadline::max();
  for (auto& [incarnation, member] : members_) {
    // A listing that began before a member was seen says nothing about it.
    if (member.listed && member.listed_at < sight.started) {
      member.listed = false;
      member.silences = 0;
      member.due = {};
    }
    first = std::min(first, member.due);
  }
  plan_patrol(first);
}

// Returns the incarnation that the entry lists, or zero.
std::uint64_t Membership::absorb_entry(const Store::Entry& entry) try {
  if (!entry.key.starts_with(keys::tombstones)) {
    const NodeRecord node = decode_node(entry);
    admit(node);
    return node.presence.incarnation;
  }
  const Peer peer = decode_tombstone(entry);
  if (peer.incarnation != context_.incarnation && !ended_.contains(peer.incarnation)) {
    // It may have come and gone between two listings.
    members_.try_emplace(peer.incarnation,
                         Member{.peer = peer, .presence = {}, .newcomer = events_flowing_});
  }
  end(peer.incarnation, PeerEvent::Kind::left);
  return 0;
} catch (const Error& error) {
  context_.clock.post([error] { log::warn("ignoring a record: {}", error.what()); });
  return 0;
}

Membership::Member* Membership::admit(const NodeRecord& node) {
  const Presence& own = context_.beacon.presence();
  const std::uint64_t incarnation = node.presence.incarnation;
  if (incarnation == own.incarnation) return nullptr;
  const auto [found, added] = members_.try_emplace(incarnation);
  Member& member = found->second;
  if (added) {
    member = {.peer = node.info.peer,
              .presence = node.presence,
              .lease = node.lease,
              .newcomer = events_flowing_,
              .returned = ended_.contains(incarnation)};
    // One that was born after this node is no leftover of an earlier job.
    if (node.presence.place.boot_id == own.place.boot_id && node.presence.born > own.born) {
      member.alive_at = std::min(Deadline(Duration(node.presence.born)), Clock::now());
    }
  }
  member.listed = true;
  member.listed_at = Clock::now();
  return &member;
}

void Membership::announce(Member& member) {
  if (member.returned || std::exchange(member.announced, true) || !on_event_) return;
  context_.clock.post_call(
      [this, event = PeerEvent{PeerEvent::Kind::joined, member.peer}] { on_event_(event); });
}

void Membership::announce_joined() {
  if (!events_flowing_) return;
  // A restarted node joins after its old incarnation has gone.
  std::unordered_set<std::string_view> going;
  for (const auto& [incarnation, member] : members_) {
    if (member.ending) going.insert(member.peer.name);
  }
  for (auto& [incarnation, member] : members_) {
    if (member.probed_at != Deadline{} && !going.contains(member.peer.name)) announce(member);
  }
}

// `how` is empty when nobody was watching.
void Membership::end(std::uint64_t incarnation, std::optional<PeerEvent::Kind> how) {
  auto found = members_.extract(incarnation);
  if (!found) return;
  Member& member = found.mapped();
  if (member.returned) return;
  ended_.insert(incarnation);
  ended_order_.push_back(incarnation);
  if (ended_order_.size() > remembered_ends) {
    ended_.erase(ended_order_.front());
    ended_order_.pop_front();
  }
  if (!how) return;

  if (member.newcomer) announce(member);
  if (member.announced && on_event_) {
    context_.clock.post_call([this, event = PeerEvent{*how, member.peer}] { on_event_(event); });
  }
  if (how == PeerEvent::Kind::lost && member.alive_at != Deadline{}) {
    member.peer.metadata = {};
    losses_.push_back({std::move(member.peer), member.suspected_at, member.alive_at});
    if (losses_.size() > remembered_losses) losses_.pop_front();
    context_.clock.post(on_loss_);
  }
}

}  // namespace farpoint::detail
