// When members are probed, and what follows from the answers.

#include "base/system.hpp"
#include "membership/keys.hpp"
#include "membership/membership.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// A dying process closes its links before its other descriptors, so one look is not enough.
constexpr Duration suspicion_span = 1s;
// One lost packet is no death.
constexpr unsigned fatal_silences = 3;

}  // namespace

void Membership::suspect(std::uint64_t incarnation) {
  const std::scoped_lock lock(mutex_);
  const auto found = members_.find(incarnation);
  if (found == members_.end() || found->second.ending) return;
  Member& member = found->second;
  const Deadline now = Clock::now();
  if (now - member.suspected_at > suspicion_span) member.suspected_at = now;
  member.due = {};
  plan_patrol({});
}

void Membership::plan_patrol(Deadline when) {
  if (when >= patrol_.first) return;
  context_.clock.cancel(patrol_);
  // Never ahead of what is already due, so that probes cannot starve deadlines and events.
  patrol_ = context_.clock.post_at(std::max(when, Clock::now()), [this] { patrol(); });
}

void Membership::patrol() {
  std::unique_lock lock(mutex_);
  patrol_ = {Deadline::max(), 0};
  std::vector<std::pair<Deadline, Member*>> due;
  const Deadline now = Clock::now();
  for (auto& [incarnation, member] : members_) {
    if (member.due <= now) due.emplace_back(member.due, &member);
  }
  std::ranges::sort(due);
  due.resize(std::min(due.size(), probe_batch));
  std::vector<Presence> presences;
  presences.reserve(due.size());
  for (const auto& [when, member] : due) presences.push_back(member->presence);
  probe_members(lock, presences);
}

void Membership::probe_members(std::unique_lock<std::mutex>& lock,
                               const std::vector<Presence>& presences) {
  const Deadline asked = Clock::now();
  lock.unlock();
  const std::vector<Liveness> verdicts = probe(presences);
  lock.lock();
  for (std::size_t i = 0; i < presences.size(); ++i) {
    const auto found = members_.find(presences[i].incarnation);
    if (found != members_.end()) judge(found->second, verdicts[i], asked);
  }
  announce_joined();
  Deadline first = Deadline::max();
  for (const auto& [incarnation, member] : members_) first = std::min(first, member.due);
  plan_patrol(first);
}

void Membership::judge(Member& member, Liveness liveness, Deadline asked) {
  member.due = Deadline::max();
  if (member.ending) return;
  member.probed_at = asked;
  member.silences = liveness == Liveness::unknown && !member.listed ? member.silences + 1 : 0;
  // The record is the only sign of life from a node that cannot be probed.
  if (liveness == Liveness::alive || (liveness == Liveness::unknown && member.listed)) {
    member.alive_at = asked;
  }
  // After an outage of the store, a member has one lease to republish.
  const bool expired =
      member.silences >= (member.watched ? fatal_silences : 1) && asked - member.lease > shaken_at_;
  if (liveness != Liveness::dead && !expired) {
    member.due = next_probe(member);
    return;
  }

  const std::uint64_t incarnation = member.peer.incarnation;
  // Once this node has used events or barriers, it matters how the member ended.
  if (watches_started_ == 0 || (!member.listed && !member.watched && !member.announced)) {
    end(incarnation, std::nullopt);
    return;
  }
  if (asked - member.suspected_at > 2 * suspicion_span) member.suspected_at = Clock::now();
  if (keeper_.failing()) {
    end(incarnation, PeerEvent::Kind::lost);
    return;
  }
  context_.reader.post([this, incarnation] { look_for_tombstone(incarnation); });
  member.ending = true;
}

Deadline Membership::next_probe(const Member& member) const {
  if (member.ending) return Deadline::max();
  std::optional<Duration> pause;
  const auto within = [&](Duration limit) { pause = std::min(pause.value_or(limit), limit); };
  if (const Duration since = member.probed_at - member.suspected_at; since < suspicion_span) {
    within(std::max<Duration>(since, 2ms));
  }
  if (!member.listed && watch_) within(member.silences > 0 ? 100ms : 500ms);
  if (vigils_ > 0) {
    // About 100 probes a second in a job of any size. They are spread at random, and the first
    // member of a barrier to find a death tells the others.
    const Duration mean = std::max<Duration>(50ms, 10ms * static_cast<int>(members_.size()));
    within(mean / 2 + Duration(random_id() % static_cast<std::uint64_t>(mean.count())));
  }
  return pause ? member.probed_at + *pause : Deadline::max();
}

void Membership::look_for_tombstone(std::uint64_t incarnation) {
  bool left = false;
  failure_of([&] { left = context_.store->get(keys::tombstone(incarnation)).has_value(); });
  const std::scoped_lock lock(mutex_);
  end(incarnation, left ? PeerEvent::Kind::left : PeerEvent::Kind::lost);
  announce_joined();
}

}  // namespace farpoint::detail
