#include "membership/membership.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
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
  const Deadline started = Clock::now();
  const Store::Listing listing = context_.store->list(keys::nodes);
  std::vector<const Store::Entry*> entries;
  entries.reserve(listing.entries.size());
  for (const Store::Entry& entry : listing.entries) entries.push_back(&entry);
  std::unique_lock lock(mutex_);
  apply_listing(entries, started);
  listed_at_ = std::max(listed_at_, started);
  if (watch_) {
    all_unconfirmed_ = Clock::now();
    watch_->catch_up();
  }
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
  reports_ends_ = true;
  watch_->catch_up();
}

void Membership::add_node(const NodeRecord& node) {
  const std::scoped_lock lock(mutex_);
  if (add_member(node) == nullptr) return;
  if (watch_ && !has_record(node.presence.incarnation, node.info.peer.name)) {
    unconfirmed_.insert(node.presence.incarnation);
    watch_->catch_up();
  }
  schedule_probes();
}

bool Membership::knows(std::uint64_t incarnation) {
  const std::scoped_lock lock(mutex_);
  return members_.contains(incarnation) || ended_.contains(incarnation);
}

void Membership::saw_alive(std::span<const std::uint64_t> incarnations, Deadline time) {
  const std::scoped_lock lock(mutex_);
  std::unordered_map<std::uint64_t, Deadline> unknown;
  for (const std::uint64_t incarnation : incarnations) {
    if (const auto found = members_.find(incarnation); found != members_.end()) {
      found->second.alive_at = std::max(found->second.alive_at, time);
    } else {
      unknown.emplace(incarnation, time);
    }
  }
  if (!unknown.empty()) seen_alive_ = std::move(unknown);
}

void Membership::expect_barriers() {
  const std::scoped_lock lock(mutex_);
  reports_ends_ = true;
}

void Membership::begin_barrier_watch() {
  const std::scoped_lock lock(mutex_);
  start_watch();
  if (barrier_watches_++ > 0) return;
  context_.timers.cancel(watch_end_);
  for (auto& [incarnation, member] : members_) {
    set_due(member, std::min(member.due, next_probe(member)));
  }
  schedule_probes();
}

void Membership::end_barrier_watch() {
  const std::scoped_lock lock(mutex_);
  if (--barrier_watches_ > 0 || events_since_) return;
  watch_end_ = context_.timers.post_at(deadline_after(watch_linger), [this] {
    const std::scoped_lock ending(mutex_);
    if (barrier_watches_ > 0 || events_since_) return;
    watch_.reset();
    watch_has_listed_ = false;
    for (auto& [incarnation, member] : members_) member.watched = false;
  });
}

void Membership::add_loss(Loss loss) {
  const std::scoped_lock lock(mutex_);
  remember(std::move(loss));
}

// A loss is kept as it was first noticed, so that it does not fail a second barrier.
void Membership::remember(Loss loss) {
  if (std::ranges::count(losses_, loss.incarnation, &Loss::incarnation) > 0) return;
  losses_.push_back(std::move(loss));
  if (losses_.size() > remembered_losses) losses_.pop_front();
}

std::optional<Membership::Loss> Membership::loss_since(BarrierTimes times, std::size_t members) {
  const std::scoped_lock lock(mutex_);
  const bool too_few = watch_has_listed_ && remaining() < members;
  for (const Loss& loss : losses_) {
    // A peer that may have died before this barrier began matters only if too few nodes remain.
    if (loss.noticed >= times.losses_since && (loss.alive_at >= times.start || too_few))
      return loss;
  }
  return std::nullopt;
}

// Counts this node and the members, without those that another node has found to be lost.
std::size_t Membership::remaining() const {
  const auto reported = std::ranges::count_if(losses_, [this](const Loss& loss) {
    const auto member = members_.find(loss.incarnation);
    return member != members_.end() && !member->second.ending && !member->second.returned;
  });
  return 1 + members_.size() - ending_ - static_cast<std::size_t>(reported);
}

bool Membership::has_loss_since(Deadline time) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(losses_, [&](const Loss& loss) { return loss.noticed >= time; });
}

bool Membership::is_lost_since(std::uint64_t incarnation, Deadline time) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(losses_, [&](const Loss& loss) {
    return loss.incarnation == incarnation && loss.noticed >= time;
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
  for (const std::string& key : update.changed) {
    const Store::Entry* entry = update.mirror.find(key);
    apply_change(key, entry, update.started);
    if (key == keys::node(context_.name)) check_own_record(entry);
  }
  if (update.resumed || update.started >= all_unconfirmed_.value_or(Deadline::max())) {
    std::vector<const Store::Entry*> entries;
    for (const auto& [key, entry] : update.mirror.records()) entries.push_back(&entry);
    apply_listing(entries, update.started);
    if (update.started >= all_unconfirmed_) all_unconfirmed_.reset();
  }
  listed_at_ = std::max(listed_at_, update.started);
  std::erase_if(unconfirmed_, [&](std::uint64_t incarnation) {
    const auto member = members_.find(incarnation);
    if (member == members_.end() || has_record(incarnation, member->second.peer.name)) return true;
    if (member->second.listed_at >= update.started) return false;
    mark_unlisted(incarnation);
    return true;
  });

  if (!std::exchange(watch_has_listed_, true) && !losses_.empty()) context_.timers.post(on_loss_);
  if (!events_flowing_ && events_since_ && update.started >= *events_since_) {
    events_flowing_ = true;
    // Probe every member again before reporting it as joined, since it may have died.
    for (auto& [incarnation, member] : members_) {
      member.probed_at = {};
      set_due(member, {});
    }
  }
  schedule_probes();
}

// `entries` are all the records under `keys::nodes`, including every write from before `started`.
void Membership::apply_listing(const std::vector<const Store::Entry*>& entries, Deadline started) {
  std::unordered_set<std::string_view> present;
  const std::string own_key = keys::node(context_.name);
  const Store::Entry* own = nullptr;
  for (const Store::Entry* entry : entries) {
    present.insert(entry->key);
    apply_change(entry->key, entry, started);
    if (entry->key == own_key) own = entry;
  }
  std::erase_if(parsed_, [&](const auto& known) { return !present.contains(known.first); });
  check_own_record(own);
  for (const auto& [incarnation, member] : members_) {
    // A listing that began before the member was last seen does not show that its record is gone.
    if (member.listed_at < started) mark_unlisted(incarnation);
  }
  schedule_probes();
}

// `entry` is null if the record is gone.
void Membership::apply_change(const std::string& key, const Store::Entry* entry, Deadline started) {
  const auto known = parsed_.extract(key);
  const Parsed before = known ? known.mapped() : Parsed{};
  if (entry == nullptr) return mark_unlisted(before.incarnation);
  const bool same = known && before.revision == entry->revision &&
                    !outlived_its_loss(before.incarnation, started);
  const std::uint64_t incarnation = same ? before.incarnation : apply_entry(*entry);
  parsed_[key] = {entry->revision, incarnation};
  if (before.incarnation != incarnation) mark_unlisted(before.incarnation);
  const auto found = members_.find(incarnation);
  if (found == members_.end()) return;
  Member& member = found->second;
  member.listed = true;
  member.listed_at = Clock::now();
  member.watched |= watch_ != nullptr;
  // A record that was written since the last listing is no stale one from an earlier job.
  if (!same) member.alive_at = std::max(member.alive_at, listed_at_);
}

void Membership::check_own_record(const Store::Entry* own) {
  if (own == nullptr) publisher_.check_now();
  if (own == nullptr || own->revision != own_revision_.value_or(own->revision)) {
    last_outage_ = Clock::now();
  }
  if (own != nullptr) own_revision_ = own->revision;
}

bool Membership::has_record(std::uint64_t incarnation, std::string_view name) const {
  const auto found = parsed_.find(keys::node(name));
  return found != parsed_.end() && found->second.incarnation == incarnation;
}

void Membership::mark_unlisted(std::uint64_t incarnation) {
  const auto found = members_.find(incarnation);
  if (found == members_.end() || !std::exchange(found->second.listed, false)) return;
  found->second.unanswered = 0;
  set_due(found->second, {});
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
    if (const auto seen = seen_alive_.extract(incarnation)) {
      member.alive_at = std::max(member.alive_at, seen.mapped());
    }
    names_.emplace(member.peer.name, incarnation);
    set_due(member, {});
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

void Membership::announce_joined(const std::string& name) {
  if (!events_flowing_) return;
  std::vector<Member*> holders;
  for (auto at = names_.lower_bound({name, 0}); at != names_.end() && at->first == name; ++at) {
    Member& member = members_.at(at->second);
    // Report a restarted node as joined only after the end of its previous incarnation.
    if (member.ending || member.unanswered > 0) return;
    if (member.probed_at != Deadline{}) holders.push_back(&member);
  }
  for (Member* member : holders) announce(*member);
}

// `how` is empty if the member's end is not to be reported.
void Membership::end(std::uint64_t incarnation, std::optional<PeerEvent::Kind> how) {
  auto found = members_.extract(incarnation);
  if (!found) return;
  Member& member = found.mapped();
  set_due(member, Deadline::max());
  names_.erase({member.peer.name, incarnation});
  if (member.ending) --ending_;
  ended_[incarnation] = member.presumed_dead ? member.refusal_is_death_until : Deadline{};
  if (!member.returned) {
    ended_order_.push_back(incarnation);
    if (ended_order_.size() > remembered_ends) {
      ended_.erase(ended_order_.front());
      ended_order_.pop_front();
    }
    if (how) report_end(member, *how);
  }
  announce_joined(member.peer.name);
}

void Membership::report_end(Member& member, PeerEvent::Kind how) {
  const Peer& peer = member.peer;
  if (member.joined_later) announce(member);
  if (member.announced && on_event_) {
    context_.timers.post_callback([this, event = PeerEvent{how, peer}] { on_event_(event); });
  }
  if (how != PeerEvent::Kind::lost || member.alive_at == Deadline{}) return;
  remember({.incarnation = peer.incarnation,
            .reason = fmt::format("node {} (process {} on {}) was lost", quote(peer.name), peer.pid,
                                  quote(peer.host)),
            .noticed = member.suspected_at,
            .alive_at = member.alive_at});
  context_.timers.post(on_loss_);
}

}  // namespace farpoint::detail
