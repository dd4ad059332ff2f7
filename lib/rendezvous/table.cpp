#include "rendezvous/table.hpp"

#include <algorithm>
#include <utility>

#include "base/system.hpp"

namespace farpoint::rendezvous {
namespace {

constexpr std::size_t history_length = 16384;
constexpr std::size_t records_per_sweep = 256;
constexpr Duration pause_between_sweeps = std::chrono::milliseconds(1);

// Ids are random so that none from before a restart matches. They have 52 bits so that every JSON
// parser reads them exactly.
std::uint64_t random_number() { return (random_id() >> 12U) + 1; }

}  // namespace

Table::Table(std::function<void(std::string_view)> changed)
    : changed_(std::move(changed)), revision_(random_number()) {}

Table::Lease Table::grant(Duration ttl) {
  Lease lease = random_number();
  while (leases_.contains(lease)) ++lease;
  const Deadline end = deadline_after(ttl);
  leases_.emplace(lease, LeaseState{.ttl = ttl, .end = end});
  ends_.emplace(end, lease);
  return lease;
}

bool Table::renew(Lease lease) {
  if (!has_lease(lease)) return false;
  LeaseState& state = leases_.at(lease);
  ends_.erase({state.end, lease});
  state.end = deadline_after(state.ttl);
  ends_.emplace(state.end, lease);
  return true;
}

void Table::revoke(Lease lease) {
  if (!has_lease(lease)) return;
  end_lease(lease);
  sweep();
}

bool Table::has_lease(Lease lease) const {
  const auto found = leases_.find(lease);
  return found != leases_.end() && !found->second.ended;
}

void Table::expire() {
  const Deadline now = Clock::now();
  while (!ends_.empty() && ends_.begin()->first <= now) end_lease(ends_.begin()->second);
  sweep();
}

Deadline Table::next_expiry() const {
  if (!unswept_.empty()) return swept_at_ + pause_between_sweeps;
  return ends_.empty() ? Deadline::max() : ends_.begin()->first;
}

void Table::end_lease(Lease lease) {
  LeaseState& state = leases_.at(lease);
  state.ended = true;
  ends_.erase({state.end, lease});
  // A small lease goes first, so that its watchers do not wait for a large one to be swept.
  state.keys.size() < records_per_sweep ? unswept_.push_front(lease) : unswept_.push_back(lease);
}

void Table::sweep() {
  if (unswept_.empty()) return;
  for (std::size_t step = 0; step < records_per_sweep && !unswept_.empty(); ++step) {
    const auto lease = leases_.find(unswept_.front());
    if (const auto& keys = lease->second.keys; !keys.empty()) {
      remove(records_.find(*keys.begin()));
    } else {
      leases_.erase(lease);
      unswept_.pop_front();
    }
  }
  swept_at_ = Clock::now();
}

std::optional<Table::Revision> Table::put(std::string_view key, std::string_view value, Lease lease,
                                          std::optional<Revision> expected) {
  auto record = records_.find(key);
  if (record != records_.end() && !has_lease(record->second.lease)) {
    remove(std::exchange(record, records_.end()));
  }
  if (record == records_.end()) {
    if (expected) return std::nullopt;
    record = records_.emplace(key, Record{}).first;
  } else {
    if (expected != record->second.revision) return std::nullopt;
    leases_.at(record->second.lease).keys.erase(key);
  }
  leases_.at(lease).keys.insert(record->first);
  record->second = {std::string(value), note_change(key), lease};
  return record->second.revision;
}

bool Table::erase(std::string_view key, Revision expected) {
  const auto record = records_.find(key);
  if (record == records_.end() || record->second.revision != expected) return false;
  const bool visible = has_lease(record->second.lease);
  remove(record);
  return visible;
}

std::optional<Store::Entry> Table::get(std::string_view key) const {
  const auto record = records_.find(key);
  if (record == records_.end() || !has_lease(record->second.lease)) return std::nullopt;
  return Store::Entry{record->first, record->second.value, record->second.revision};
}

Store::Listing Table::list(std::string_view prefix) const {
  Store::Listing listing{.entries = {}, .revision = revision_};
  for (auto at = records_.lower_bound(prefix);
       at != records_.end() && at->first.starts_with(prefix); ++at) {
    if (!has_lease(at->second.lease)) continue;
    listing.entries.push_back({at->first, at->second.value, at->second.revision});
  }
  return listing;
}

bool Table::changed_since(std::string_view prefix, Revision since) const {
  if (!remembers(since)) return true;
  return std::any_of(history_.end() - static_cast<std::ptrdiff_t>(revision_ - since),
                     history_.end(),
                     [prefix](const std::string& key) { return key.starts_with(prefix); });
}

Store::Changes Table::changes(std::string_view prefix, Revision since) const {
  if (!remembers(since)) return {.written = list(prefix).entries, .complete = true};
  std::set<std::string_view> keys;
  for (auto key = history_.end() - static_cast<std::ptrdiff_t>(revision_ - since);
       key != history_.end(); ++key) {
    if (key->starts_with(prefix)) keys.insert(*key);
  }
  Store::Changes changes;
  for (const std::string_view key : keys) {
    if (auto entry = get(key)) {
      changes.written.push_back(std::move(*entry));
    } else {
      changes.erased.emplace_back(key);
    }
  }
  return changes;
}

bool Table::remembers(Revision since) const {
  return since <= revision_ && revision_ - since <= history_.size();
}

void Table::remove(Records::iterator record) {
  leases_.at(record->second.lease).keys.erase(record->first);
  note_change(record->first);
  records_.erase(record);
}

Table::Revision Table::note_change(std::string_view key) {
  history_.emplace_back(key);
  if (history_.size() > history_length) history_.pop_front();
  ++revision_;
  changed_(key);
  return revision_;
}

}  // namespace farpoint::rendezvous
