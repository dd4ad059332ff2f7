#include "membership/outcomes.hpp"

#include "base/system.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

constexpr Duration min_outcome_lifetime = std::chrono::seconds(30);
constexpr std::size_t remembered_outcomes = 64;
constexpr std::size_t members_per_part = 64;

}  // namespace

Store::Lease BarrierOutcomes::lease() {
  std::unique_lock lock(mutex_);
  const Deadline now = Clock::now();
  if (now < good_until_) return lease_;
  lock.unlock();
  // The lease is never renewed, so new records use it only during the first half of its life.
  const Store::Lease lease = store_.grant(2 * min_outcome_lifetime);
  lock.lock();
  good_until_ = now + min_outcome_lifetime;
  return lease_ = lease;
}

void BarrierOutcomes::forget_lease() {
  const std::scoped_lock lock(mutex_);
  good_until_ = {};
}

bool BarrierOutcomes::write(const std::string& barrier, std::uint64_t round, Outcome outcome) {
  Written written{.records = {}, .members = outcome.members};
  const Store::Lease shared_lease = lease();
  const auto put = [&](std::string key, const std::string& text) {
    const auto revision = store_.put_if_absent(key, text, shared_lease);
    if (revision) written.records.emplace_back(std::move(key), *revision);
    return revision.has_value();
  };
  if (outcome.members.size() > members_per_part) {
    // The list has a name of its own, because another node may be writing one for this round.
    outcome.list = random_id();
    outcome.parts = (outcome.members.size() + members_per_part - 1) / members_per_part;
    std::vector<std::vector<std::uint64_t>> parts(outcome.parts);
    for (const std::uint64_t member : std::exchange(outcome.members, {})) {
      parts[member % outcome.parts].push_back(member);
    }
    for (std::size_t part = 0; part < outcome.parts; ++part) {
      put(keys::released(barrier, outcome.list, part),
          encode_released(barrier, {outcome.list, part, std::move(parts[part])}));
    }
  }
  if (!put(keys::outcome(barrier, round), encode_outcome(barrier, round, outcome))) return false;
  if (outcome.kind == Outcome::Kind::released) {
    const std::scoped_lock lock(mutex_);
    if (written_.size() >= remembered_outcomes) written_.clear();
    written_[{barrier, round}] = std::move(written);
  }
  return true;
}

bool BarrierOutcomes::includes_us(const std::string& barrier, const Outcome& outcome) {
  const std::uint64_t self = context_.incarnation;
  if (outcome.parts == 0) return std::ranges::count(outcome.members, self) > 0;
  return std::ranges::count(read_part(barrier, outcome, self % outcome.parts), self) > 0;
}

// A part that is gone names nobody who still needs it, or has expired with its outcome.
std::vector<std::uint64_t> BarrierOutcomes::read_part(const std::string& barrier,
                                                      const Outcome& outcome, std::size_t part) {
  const auto entry = store_.get(keys::released(barrier, outcome.list, part));
  return entry ? decode_released(*entry).members : std::vector<std::uint64_t>();
}

void BarrierOutcomes::passed(const std::string& barrier, std::uint64_t round,
                             const Outcome& outcome) {
  std::unique_lock lock(mutex_);
  auto earlier = written_.lower_bound({barrier, 0});
  if (earlier != written_.end() && earlier->first == std::pair(barrier, round)) ++earlier;
  if (earlier == written_.end() || earlier->first.first != barrier) return;
  const Written written = std::move(written_.extract(earlier).mapped());
  lock.unlock();

  std::vector<std::uint64_t> members = outcome.members;
  for (std::size_t part = 0; part < outcome.parts; ++part) {
    std::ranges::copy(read_part(barrier, outcome, part), std::back_inserter(members));
  }
  std::ranges::sort(members);
  if (!std::ranges::includes(members, written.members)) return;
  for (const auto& [key, revision] : written.records) store_.erase(key, revision);
}

}  // namespace farpoint::detail
