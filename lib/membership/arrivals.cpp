#include "membership/arrivals.hpp"

#include "base/text.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {

Arrivals::Arrivals(DirectoryContext& context, std::string_view barrier, std::uint64_t round,
                   std::size_t members, Origin origin)
    : context_(context),
      prefix_(keys::arrivals(barrier, round)),
      members_(members),
      mirror_(*context.store, keys::of_round(barrier, round)),
      awaits_stale_(origin == Origin::taken_over) {}

void Arrivals::refresh(Deadline deadline, const std::stop_token& stop) {
  const std::vector<std::string> changed = mirror_.refresh(deadline, stop);
  const bool may_be_stale = std::exchange(awaits_stale_, false);
  for (const std::string& key : changed) {
    if (!key.starts_with(prefix_)) continue;
    remove(key);
    if (const Store::Entry* entry = mirror_.find(key)) add(*entry, may_be_stale);
  }
}

// An arrival that was there before this node began to count may be left over from a killed job. It
// counts if this host's kernel shows that its node is alive, or else once the node writes it again.
void Arrivals::add(const Store::Entry& entry, bool may_be_stale) {
  Arrival arrival = decode_arrival(entry);
  const bool is_new = seen_.insert(arrival.presence.incarnation).second;
  if (is_new && !may_be_stale) ++newcomers_;
  if (may_be_stale && arrival.presence.incarnation != context_.incarnation) {
    const Liveness liveness = probe_on_this_host(arrival.presence, here_);
    if (liveness == Liveness::unknown) doubted_.insert(entry.key);
    if (liveness != Liveness::alive) return;
  }
  if (arrival.members != members_) disagreeing_.insert(entry.key);
  counted_.emplace(entry.key, std::move(arrival));
}

void Arrivals::remove(const std::string& key) {
  doubted_.erase(key);
  disagreeing_.erase(key);
  counted_.erase(key);
}

std::optional<Outcome> Arrivals::decide(Membership& membership, Deadline start) {
  if (disagreeing_.empty() && counted_.size() < members_) return std::nullopt;
  // A node may have died since it arrived, so look again before an outcome is based on it.
  std::vector<std::string> dead;
  for (const auto& [key, arrival] : counted_) {
    const Presence& node = arrival.presence;
    if (node.incarnation == context_.incarnation) continue;
    if (probe_on_this_host(node, here_) == Liveness::dead ||
        membership.is_lost_since(node.incarnation, start)) {
      dead.push_back(key);
    }
  }
  for (const std::string& key : dead) remove(key);
  return outcome();
}

std::optional<Outcome> Arrivals::outcome() const {
  if (!disagreeing_.empty()) {
    const Arrival& other = counted_.at(*disagreeing_.begin());
    return Outcome{
        .kind = Outcome::Kind::disagreed,
        .reason = fmt::format("node {} waits for {} members and node {} for {}",
                              quote(context_.name), members_, quote(other.node), other.members)};
  }
  if (counted_.size() < members_) return std::nullopt;
  Outcome released{.kind = Outcome::Kind::released};
  for (auto at = counted_.begin(); released.members.size() < members_; ++at) {
    released.members.push_back(at->second.presence.incarnation);
  }
  return released;
}

}  // namespace farpoint::detail
