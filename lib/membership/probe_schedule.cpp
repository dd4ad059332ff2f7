// The part of Membership that schedules probes and acts on their results.

#include "base/system.hpp"
#include "membership/keys.hpp"
#include "membership/membership.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// A peer is probed repeatedly for this long after its link breaks, because a dying process closes
// its links before the sockets that a probe tests.
constexpr Duration suspicion_period = 1s;
// Several probes must go unanswered, since one packet may simply be lost.
constexpr unsigned max_unanswered_probes = 3;

}  // namespace

void Membership::suspect(std::uint64_t incarnation, Suspicion why) {
  const std::scoped_lock lock(mutex_);
  const auto found = members_.find(incarnation);
  if (found == members_.end() || found->second.ending) return;
  Member& member = found->second;
  const Deadline now = Clock::now();
  if (now - member.suspected_at > suspicion_period) member.suspected_at = now;
  if (why == Suspicion::connection_ended) {
    member.alive_at = std::max(member.alive_at, member.added_at);
    member.refusal_is_death_until = now + 2 * suspicion_period;
  }
  set_due(member, {});
  schedule_probes();
}

void Membership::set_due(Member& member, Deadline when) {
  due_.erase({member.due, member.peer.incarnation});
  member.due = when;
  if (when != Deadline::max()) due_.emplace(when, member.peer.incarnation);
}

void Membership::schedule_probes() {
  const Deadline when = due_.empty() ? Deadline::max() : due_.begin()->first;
  if (when >= probe_timer_.first) return;
  context_.timers.cancel(probe_timer_);
  // Queue behind the tasks that are due, so that probes cannot starve deadlines and events.
  probe_timer_ =
      context_.timers.post_at(std::max(when, Clock::now()), [this] { probe_due_members(); });
}

void Membership::probe_due_members() {
  std::unique_lock lock(mutex_);
  probe_timer_ = {Deadline::max(), 0};
  const Deadline now = Clock::now();
  std::vector<Presence> presences;
  for (const auto& [when, incarnation] : due_) {
    if (when > now || presences.size() == probe_batch) break;
    presences.push_back(members_.at(incarnation).presence);
  }
  probe_members(lock, presences);
}

void Membership::probe_members(std::unique_lock<std::mutex>& lock,
                               const std::vector<Presence>& presences) {
  const Deadline asked = Clock::now();
  lock.unlock();
  const std::vector<Liveness> results = probe(presences, context_.addresses);
  lock.lock();
  for (std::size_t i = 0; i < presences.size(); ++i) {
    const auto found = members_.find(presences[i].incarnation);
    if (found != members_.end()) apply_probe(found->second, results[i], asked);
  }
  // Every result is applied first, since one may show that another's predecessor is still ending.
  for (const Presence& presence : presences) {
    const auto found = members_.find(presence.incarnation);
    if (found != members_.end()) announce_joined(found->second.peer.name);
  }
  schedule_probes();
}

void Membership::apply_probe(Member& member, Liveness liveness, Deadline asked) {
  set_due(member, Deadline::max());
  if (member.ending) return;
  member.probed_at = asked;
  // A node that has always refused is behind a firewall, so it says nothing that it still does.
  member.firewalled |= liveness == Liveness::refused && !member.has_answered &&
                       asked >= member.refusal_is_death_until;
  member.has_answered |= shows_life(liveness);
  if (liveness == Liveness::refused && asked < member.refusal_is_death_until &&
      (member.has_answered || !member.firewalled)) {
    liveness = Liveness::dead;
    member.presumed_dead = true;
    if (!member.returned) member.refusal_is_death_until = asked + member.lease + expiry_slack;
  }
  member.unanswered = shows_life(liveness) || member.listed ? 0 : member.unanswered + 1;
  member.alive_at = std::max(member.alive_at, last_sign_of_life(member, liveness, asked));
  if (liveness != Liveness::stopped) {
    member.stopped_since = {};
  } else if (member.stopped_since == Deadline{}) {
    member.stopped_since = asked;
  }
  // After an outage of the store, a member has one lease to republish.
  const bool expired = member.unanswered >= (member.watched ? max_unanswered_probes : 1) &&
                       asked - member.lease > last_outage_;
  if (liveness != Liveness::dead && !expired) {
    set_due(member, next_probe(member));
    return;
  }

  const std::uint64_t incarnation = member.peer.incarnation;
  // A member that went unobserved long ago may have left, and its tombstone expired since.
  const bool observed = member.listed || member.watched || member.announced ||
                        asked < member.alive_at + tombstone_ttl - expiry_slack;
  if (!reports_ends_ || !observed) {
    end(incarnation, std::nullopt);
    return;
  }
  if (asked - member.suspected_at > 2 * suspicion_period) member.suspected_at = Clock::now();
  if (publisher_.failing()) {
    end(incarnation, PeerEvent::Kind::lost);
    return;
  }
  context_.reader.post([this, incarnation] { look_for_tombstone(incarnation); });
  member.ending = true;
  ++ending_;
}

// Returns when the probe shows the member to have been alive, or zero.
Deadline Membership::last_sign_of_life(const Member& member, Liveness liveness, Deadline asked) {
  // A node that does not answer probes counts as alive while it has a record.
  if (shows_life(liveness) || (liveness == Liveness::unknown && member.listed)) return asked;
  // One that refuses may be of a killed job, whose end must fail no barrier. It has lived in our
  // time only if it has renewed its lease.
  const bool renewed = liveness == Liveness::refused && member.listed &&
                       asked - member.added_at > member.lease + expiry_slack;
  return renewed ? member.added_at : Deadline{};
}

Deadline Membership::next_probe(const Member& member) const {
  if (member.ending) return Deadline::max();
  std::optional<Duration> pause;
  const auto within = [&](Duration limit) { pause = std::min(pause.value_or(limit), limit); };
  if (!member.listed && watch_) within(member.unanswered > 0 ? 100ms : 500ms);
  if (barrier_watches_ > 0) {
    // Send about 100 probes a second, whatever the job's size. The barrier's other members hear
    // of a dead peer through its outcome.
    const Duration mean = std::max<Duration>(50ms, 10ms * static_cast<int>(members_.size()));
    within(mean / 2 + Duration(random_id() % static_cast<std::uint64_t>(mean.count())));
  }
  if (pause && member.stopped_since != Deadline{}) {
    // Each probe stays in a stopped node's accept queue, and a full queue makes the node silent.
    pause = std::max(*pause, std::min(member.probed_at - member.stopped_since, member.lease));
  }
  if (const Duration since = member.probed_at - member.suspected_at; since < suspicion_period) {
    within(std::max<Duration>(since, 2ms));
  }
  return pause ? member.probed_at + *pause : Deadline::max();
}

void Membership::look_for_tombstone(std::uint64_t incarnation) {
  bool left = false;
  // The store may have gone down while this waited behind other reads.
  failure_of([&] {
    left = !publisher_.failing() && context_.store->get(keys::tombstone(incarnation)).has_value();
  });
  const std::scoped_lock lock(mutex_);
  end(incarnation, left ? PeerEvent::Kind::left : PeerEvent::Kind::lost);
}

}  // namespace farpoint::detail
