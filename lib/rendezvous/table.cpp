#include "rendezvous/table.hpp"

#include <algorithm>

#include "base/system.hpp"

namespace farpoint::rendezvous {
namespace {

constexpr std::size_t history_length = 16384;

// Ids are random so that none from before a restart matches. They have 52 bits so that every JSON
// parser reads them exactly.
std::uint64_t random_number() { return (random_id() >> 12U) + 1; }

}  // namespace

Table::Table(std::function<void(std::string_view)> changed)
    : changed_(std::move(changed)), revision_(random_number()) {}

Table::Lease Table::grant(Duration ttl) {
  Lease lease = random_number();
  while (has_lease(lease)) ++lease;
  const Deadline end = deadline_after(ttl);
  leases_.emplace(lease, LeaseState{.ttl = ttl, .end = end});
  ends_.emplace(end, lease);
  return lease;
}

bool Table::renew(Lease lease) {
  const auto found = leases_.find(lease);
  if (found == leases_.end()) return false;
  LeaseState& state = found->second;
  ends_.erase({state.end, lease});
  state.end = deadline_after(state.ttl);
  ends_.emplace(state.end, lease);
  return true;
}

void Table::revoke(Lease lease) {
  const auto found = leases_.find(lease);
  if (found == leases_.end()) return;
  const LeaseState& state = found->second;
  while (!state.keys.empty()) remove(records_.find(*state.keys.begin()));
  ends_.erase({state.end, lease});
  leases_.erase(found);
}

void Table::expire() {
  const Deadline now = Clock::now();
  while (next_expiry() <= now) revoke(ends_.begin()->second);
}

Deadline Table::next_expiry() const {
  return ends_.empty() ? Deadline::max() : ends_.begin()->first;
}

std::optional<Table::Revision> Table::put(std::string_view key, std::string_view value, Lease lease,
                                          std::optional<Revision> expected) {
  auto record = records_.find(key);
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
  remove(record);
  return true;
}

std::optional<Store::Entry> Table::get(std::string_view key) const {
  const auto record = records_.find(key);
  if (record == records_.end()) return std::nullopt;
  return Store::Entry{record->first, record->second.value, record->second.revision};
}

Store::Listing Table::list(std::string_view prefix) const {
  Store::Listing listing{.entries = {}, .revision = revision_};
  for (auto at = records_.lower_bound(prefix);
       at != records_.end() && at->first.starts_with(prefix); ++at) {
    listing.entries.push_back({at->first, at->second.value, at->second.revision});
  }
  return listing;
}

bool Table::changed_since(std::string_view prefix, Revision since) const {
  if (since > revision_ || revision_ - since > history_.size()) return true;
  return std::any_of(history_.end() - static_cast<std::ptrdiff_t>(revision_ - since),
                     history_.end(),
                     [prefix](const std::string& key) { return key.starts_with(prefix); });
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
