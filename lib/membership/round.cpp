#include "membership/round.hpp"

#include "base/system.hpp"
#include "base/text.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

constexpr Duration min_outcome_lifetime = std::chrono::seconds(30);
constexpr std::size_t remembered_outcomes = 64;

}  // namespace

Store::Lease BarrierOutcomes::lease() {
  std::unique_lock lock(mutex_);
  const Deadline now = Clock::now();
  if (now < good_until_) return lease_;
  lock.unlock();
  // The lease is never renewed, so new records use it only during the first half of its life.
  const Store::Lease lease = context_.store->grant(2 * min_outcome_lifetime);
  lock.lock();
  good_until_ = now + min_outcome_lifetime;
  return lease_ = lease;
}

void BarrierOutcomes::forget_lease() {
  const std::scoped_lock lock(mutex_);
  good_until_ = {};
}

void BarrierOutcomes::wrote(const std::string& barrier, Store::Entry outcome,
                            std::vector<std::uint64_t> members) {
  const std::scoped_lock lock(mutex_);
  if (written_.size() >= remembered_outcomes) written_.clear();
  written_[barrier] = {std::move(outcome), std::move(members)};
}

void BarrierOutcomes::passed(const std::string& barrier,
                             const std::vector<std::uint64_t>& members) {
  std::unique_lock lock(mutex_);
  const auto last = written_.extract(barrier);
  lock.unlock();
  if (last && std::ranges::includes(members, last.mapped().members)) {
    context_.store->erase(last.mapped().outcome.key, last.mapped().outcome.revision);
  }
}

BarrierRound::BarrierRound(Parts parts, std::string name, std::size_t members,
                           Membership::BarrierTimes times)
    : parts_(parts),
      store_(*parts.context.store),
      name_(std::move(name)),
      members_(members),
      times_(times) {}

// The listing need not be an atomic snapshot, because a round ends only when some node succeeds in
// the one put-if-absent of its outcome.
BarrierRound::Step BarrierRound::advance(const Store::Listing& listing) {
  if (!earlier_) {
    earlier_.emplace();
    for (const Store::Entry& entry : listing.entries) earlier_->emplace(entry.key, entry.revision);
  }
  if (!round_) return join(listing);
  const std::uint64_t round = *round_;
  if (const auto* outcome = find_entry(listing, keys::outcome(name_, round))) {
    return accept(decode_outcome(*outcome));
  }
  const auto* current = find_entry(listing, keys::round(name_));
  if (current == nullptr || decode_round(*current) != round) return propose(round, {});

  const auto* own = find_entry(listing, keys::arrival(name_, round, parts_.context.incarnation));
  if (own == nullptr || own->revision != arrival_revision_) {
    arrive(round, own);
    return Step::look_again;
  }
  const auto arrivals = live_arrivals(listing, round);
  arrived_ = arrivals.size();
  auto outcome = decide(arrivals);
  return outcome ? propose(round, std::move(*outcome)) : Step::wait;
}

BarrierRound::Step BarrierRound::join(const Store::Listing& listing) {
  const std::string key = keys::round(name_);
  const auto* current = find_entry(listing, key);
  std::uint64_t round = current != nullptr ? decode_round(*current) : 0;
  if (current == nullptr || find_entry(listing, keys::outcome(name_, round)) != nullptr) {
    round = random_id();
    const std::string text = encode_round(name_, round);
    const Store::Lease lease = parts_.outcomes.lease();
    const auto opened = current != nullptr ? store_.replace(key, text, lease, current->revision)
                                           : store_.put_if_absent(key, text, lease);
    if (!opened) return Step::look_again;
  }
  round_ = round;
  arrive(round, find_entry(listing, keys::arrival(name_, round, parts_.context.incarnation)));
  return Step::look_again;
}

void BarrierRound::arrive(std::uint64_t round, const Store::Entry* earlier) {
  const DirectoryContext& context = parts_.context;
  const std::string key = keys::arrival(name_, round, context.incarnation);
  const std::string text =
      encode_arrival(name_, round, {context.name, members_, context.presence.get()});
  const Store::Lease lease = parts_.publisher.lease();
  arrival_revision_ = earlier != nullptr ? store_.replace(key, text, lease, earlier->revision)
                                         : store_.put_if_absent(key, text, lease);
}

// An arrival that was there before this call may be left over from a killed job, so it counts only
// if its node answers a probe. That keeps no node behind a firewall out: to the member that came
// first, every other arrival is new, so that member can always release the round.
std::vector<const Arrival*> BarrierRound::live_arrivals(const Store::Listing& listing,
                                                        std::uint64_t round) {
  const std::string prefix = keys::arrivals(name_, round);
  std::vector<const Arrival*> all;
  std::vector<const Arrival*> earlier;
  for (const Store::Entry& entry : listing.entries) {
    if (!entry.key.starts_with(prefix)) continue;
    auto found = parsed_.find(entry.key);
    if (found == parsed_.end() || found->second.first != entry.revision) {
      found = parsed_.insert_or_assign(entry.key, std::pair(entry.revision, decode_arrival(entry)))
                  .first;
    }
    const Arrival& arrival = found->second.second;
    if (dead_.contains(arrival.presence.incarnation)) continue;
    const auto first = earlier_->find(entry.key);
    if (first != earlier_->end() && first->second == entry.revision) earlier.push_back(&arrival);
    all.push_back(&arrival);
  }
  probe_once(earlier);
  std::erase_if(earlier,
                [this](auto* arrival) { return answered_.at(arrival->presence.incarnation); });
  const std::set<const Arrival*> doubted(earlier.begin(), earlier.end());
  std::erase_if(all, [&](auto* arrival) { return doubted.contains(arrival); });
  // A node may have died since it arrived, so look again before an outcome is based on it.
  if (decide(all)) find_dead(all);
  std::erase_if(all,
                [this](auto* arrival) { return dead_.contains(arrival->presence.incarnation); });
  for (const Arrival* arrival : all) counted_.insert(arrival->presence.incarnation);
  return all;
}

// A listener that accepts and does not answer is not enough, because it may be the node's
// successor.
void BarrierRound::probe_once(const std::vector<const Arrival*>& arrivals) {
  std::vector<Presence> presences;
  for (const Arrival* arrival : arrivals) {
    if (!answered_.contains(arrival->presence.incarnation)) presences.push_back(arrival->presence);
  }
  if (presences.empty()) return;
  const std::vector<Liveness> results = probe(presences, parts_.context.addresses);
  for (std::size_t i = 0; i < presences.size(); ++i)
    answered_[presences[i].incarnation] = results[i] == Liveness::alive;
}

void BarrierRound::find_dead(const std::vector<const Arrival*>& arrivals) {
  const Place here = current_place();
  for (const Arrival* arrival : arrivals) {
    const Presence& node = arrival->presence;
    if (node.incarnation == parts_.context.incarnation) continue;
    if (probe_on_this_host(node, here) == Liveness::dead ||
        parts_.membership.is_lost_since(node.incarnation, times_.start)) {
      dead_.insert(node.incarnation);
    }
  }
}

std::optional<Outcome> BarrierRound::decide(const std::vector<const Arrival*>& arrivals) const {
  for (const Arrival* other : arrivals) {
    if (other->members == members_) continue;
    return Outcome{.kind = Outcome::Kind::disagreed,
                   .reason = fmt::format("node {} waits for {} members and node {} for {}",
                                         quote(parts_.context.name), members_, quote(other->node),
                                         other->members)};
  }
  if (arrivals.size() < members_) return loss();
  Outcome outcome{.kind = Outcome::Kind::released};
  for (const Arrival* arrival : std::span(arrivals).first(members_)) {
    // The listing is sorted, so these are too.
    outcome.members.push_back(arrival->presence.incarnation);
  }
  return outcome;
}

std::optional<Outcome> BarrierRound::loss() const {
  const auto peer = parts_.membership.loss_since(times_, members_);
  if (!peer) return std::nullopt;
  return Outcome{.kind = Outcome::Kind::lost,
                 .reason = fmt::format("node {} (process {} on {}) was lost", quote(peer->name),
                                       peer->pid, quote(peer->host))};
}

BarrierRound::Step BarrierRound::propose(std::uint64_t round, Outcome outcome) {
  const std::string key = keys::outcome(name_, round);
  const auto revision =
      store_.put_if_absent(key, encode_outcome(name_, round, outcome), parts_.outcomes.lease());
  if (!revision) return Step::look_again;
  if (outcome.kind == Outcome::Kind::released) written_ = {key, {}, *revision};
  return accept(std::move(outcome));
}

BarrierRound::Step BarrierRound::accept(Outcome outcome) {
  const bool left_out = outcome.kind == Outcome::Kind::released &&
                        std::ranges::count(outcome.members, parts_.context.incarnation) == 0;
  if (left_out || outcome.kind == Outcome::Kind::abandoned) {
    written_.reset();
    erase_arrival();
    return Step::look_again;
  }
  outcome_ = std::move(outcome);
  return Step::ended;
}

void BarrierRound::erase_arrival() {
  if (!round_) return;
  const std::string key = keys::arrival(name_, *round_, parts_.context.incarnation);
  if (!arrival_revision_ || !store_.erase(key, *arrival_revision_)) {
    if (const auto entry = store_.get(key)) store_.erase(key, entry->revision);
  }
  arrival_revision_.reset();
  round_.reset();
  parsed_.clear();
}

void BarrierRound::withdraw() {
  erase_arrival();
  if (outcome_.kind != Outcome::Kind::released) return;
  parts_.outcomes.passed(name_, outcome_.members);
  if (written_) parts_.outcomes.wrote(name_, *written_, outcome_.members);
}

}  // namespace farpoint::detail
