#include "membership/mirror.hpp"

#include <algorithm>
#include <unordered_set>

namespace farpoint::detail {

std::vector<std::string> Mirror::refresh(Deadline deadline, const std::stop_token& stop) {
  Store::Changes changes = next_changes(deadline, stop);
  if (changes.complete) {
    std::unordered_set<std::string_view> present;
    for (const Store::Entry& entry : changes.written) present.insert(entry.key);
    for (const auto& [key, entry] : records_) {
      if (!present.contains(key)) changes.erased.push_back(key);
    }
  }
  std::vector<std::string> changed;
  for (std::string& key : changes.erased) {
    if (records_.erase(key) > 0) changed.push_back(std::move(key));
  }
  for (Store::Entry& entry : changes.written) {
    const auto [known, added] = records_.try_emplace(entry.key);
    if (!added && known->second.revision == entry.revision) continue;
    changed.push_back(entry.key);
    known->second = std::move(entry);
  }
  std::ranges::sort(changed);
  return changed;
}

const Store::Entry* Mirror::find(std::string_view key) const {
  const auto found = records_.find(key);
  return found != records_.end() ? &found->second : nullptr;
}

// A feed that has thrown is dropped, so it is put back only after it has answered.
Store::Changes Mirror::next_changes(Deadline deadline, const std::stop_token& stop) {
  if (auto feed = std::move(feed_)) {
    try {
      Store::Changes changes = feed->next(deadline, stop);
      feed_ = std::move(feed);
      return changes;
    } catch (const Error& error) {
      // A broken connection is no outage if a new one works.
      if (error.code() != errc::unreachable) throw;
    }
  }
  auto feed = store_.follow(prefix_);
  Store::Changes changes = feed->next({}, {});
  feed_ = std::move(feed);
  return changes;
}

}  // namespace farpoint::detail
