#include "rendezvous/file/feed.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>

namespace farpoint::rendezvous {
namespace {

using namespace std::chrono_literals;

// A change that the journal missed may hide behind one that it has, so list this much later.
constexpr Duration listing_backstop = 1min;
// Two changes that are closer than this may leave a directory with the same modification time.
constexpr Duration coarsest_file_time = 2s;

bool is_local_disk(const std::string& path) {
  constexpr std::uint32_t zfs_magic = 0x2fc12fc1;
  constexpr std::array<std::uint32_t, 7> local{
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
      TMPFS_MAGIC,      OVERLAYFS_SUPER_MAGIC, zfs_magic};
  struct statfs status {};
  return statfs(path.c_str(), &status) == 0 &&
         std::ranges::count(local, static_cast<std::uint32_t>(status.f_type)) > 0;
}

std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

}  // namespace

Duration poll_period(Duration cost) { return std::clamp<Duration>(cost * 200, 200ms, 2s); }

FileFeed::FileFeed(const std::string& root, std::string_view prefix, Futexes futexes)
    : prefix_(prefix),
      futexes_(std::move(futexes)),
      records_(root),
      leases_(root),
      on_local_disk_(is_local_disk(root)),
      journal_(root, prefix),
      directories_{{directory_of(records_.path_of(prefix)), std::nullopt}},
      recheck_(!on_local_disk_) {}

Store::Changes FileFeed::next(Deadline deadline, std::stop_token stop) {
  // Whoever does not wait cannot rely on a later poll to find what other hosts wrote.
  if (!on_local_disk_ && Clock::now() >= deadline) poll_due_ = {};
  for (;;) {
    const auto futexes = futexes_();
    const std::stop_callback on_stop(stop, [&] { futexes->wake(prefix_); });
    const std::uint32_t counter = futexes->counter(prefix_);
    if (std::exchange(counter_, counter) != counter && !journal_.is_open()) listing_due_ = {};
    Store::Changes changes = read();
    const Deadline now = Clock::now();
    if (changes.complete || !changes.written.empty() || !changes.erased.empty() ||
        now >= deadline || stop.stop_requested()) {
      return changes;
    }
    Duration sleep = std::min({deadline, poll_due_, listing_due_}) - now;
    if (!ends_.empty()) sleep = std::min<Duration>(sleep, ends_.begin()->first - WallClock::now());
    futexes->sleep(prefix_, counter, sleep);
  }
}

Store::Changes FileFeed::read() {
  // The directories come first, because a writer appends to the journal after its change.
  const bool polls = Clock::now() >= poll_due_;
  const bool modified = polls && directories_changed();
  auto keys = journal_.read();
  journal_has_grown_ |= keys && !keys->empty();
  if (modified && on_local_disk_ && journal_.is_open() && journal_has_grown_) {
    listing_due_ = std::min(listing_due_, deadline_after(listing_backstop));
  } else if (modified) {
    listing_due_ = {};
    recheck_ = true;
  }
  if (polls) {
    journal_.touch();
    journal_has_grown_ = false;
    poll_due_ = deadline_after(poll_period(listing_cost_));
  }
  if (!keys || Clock::now() >= listing_due_) return list();

  check_leases(*keys);
  Store::Changes changes;
  for (const std::string& key : *keys) {
    if (!key.starts_with(prefix_)) continue;
    untrack(key);
    if (auto record = records_.read(key); record && track(*record)) {
      changes.written.push_back(std::move(record->entry));
    } else {
      changes.erased.push_back(key);
    }
  }
  return changes;
}

Store::Changes FileFeed::list() {
  const Deadline start = Clock::now();
  journal_.open();
  lease_of_.clear();
  tracked_.clear();
  ends_.clear();
  Store::Changes changes{.complete = true};
  records_.for_each(prefix_, [&](Record record) {
    // A directory that changes while it is read may give a name twice.
    if (lease_of_.contains(record.entry.key) || !track(record)) return;
    changes.written.push_back(std::move(record.entry));
  });
  listing_cost_ = Clock::now() - start;
  listing_due_ =
      std::exchange(recheck_, false) ? deadline_after(coarsest_file_time) : Deadline::max();
  return changes;
}

bool FileFeed::directories_changed() {
  bool changed = false;
  for (auto at = directories_.begin(); at != directories_.end();) {
    const auto modified = files::modified(at->first);
    changed |= std::exchange(at->second, modified) != modified;
    at = modified || at == directories_.begin() ? std::next(at) : directories_.erase(at);
  }
  return changed;
}

// Adds the keys of the leases that have ended to `changed`.
void FileFeed::check_leases(std::set<std::string>& changed) {
  const WallClock::time_point now = WallClock::now();
  while (!ends_.empty() && ends_.begin()->first <= now) {
    const Store::Lease lease = ends_.extract(ends_.begin()).value().second;
    LeaseState& state = tracked_.at(lease);
    if (const auto end = leases_.end_of(lease)) {
      state.end = std::max(*end, now + 1ms);  // The wall clock may have been set back.
      ends_.emplace(state.end, lease);
      continue;
    }
    for (const std::string& key : state.keys) lease_of_.erase(key);
    changed.merge(state.keys);
    tracked_.erase(lease);
  }
}

// Returns false if the record is damaged or its lease has ended.
bool FileFeed::track(const Record& record) {
  if (record.damaged()) return false;
  const std::string& key = record.entry.key;
  const std::size_t top = directories_.begin()->first.size();
  for (std::string path = directory_of(records_.path_of(key));
       path.size() > top && directories_.try_emplace(path).second; path = directory_of(path)) {
    journal_has_grown_ = true;  // The next poll finds this directory new, which is no change.
  }
  auto lease = tracked_.find(record.lease);
  if (lease == tracked_.end()) {
    const auto end = leases_.end_of(record.lease);
    if (!end) return false;
    lease = tracked_.emplace(record.lease, LeaseState{*end}).first;
    ends_.emplace(*end, record.lease);
  }
  lease->second.keys.insert(key);
  lease_of_[key] = record.lease;
  return true;
}

void FileFeed::untrack(const std::string& key) {
  const auto held = lease_of_.extract(key);
  if (!held) return;
  const auto lease = tracked_.find(held.mapped());
  lease->second.keys.erase(key);
  if (!lease->second.keys.empty()) return;
  ends_.erase({lease->second.end, lease->first});
  tracked_.erase(lease);
}

}  // namespace farpoint::rendezvous
