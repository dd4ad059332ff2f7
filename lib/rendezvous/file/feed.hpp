#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "rendezvous/file/futex_file.hpp"
#include "rendezvous/file/journal.hpp"
#include "rendezvous/file/leases.hpp"
#include "rendezvous/file/records.hpp"

namespace farpoint::rendezvous {

/// Other hosts cannot wake our futex, so waiters poll too. Returns a period that costs little CPU
/// if each poll takes `cost`.
Duration poll_period(Duration cost);

/// Follows a prefix of a file store. It reads the records that the journal names, and checks each
/// lease when it is due.
///
/// The journal misses writers that were killed or are of release 0.1.0, and appends from several
/// hosts may overwrite each other. So the feed also polls the modification times of its
/// directories, and lists the records if the journal cannot account for a change.
class FileFeed final : public Store::Feed {
 public:
  /// Returns the store's futexes, or throws if its directory must no longer be used.
  using Futexes = std::function<std::shared_ptr<const FutexFile>()>;

  FileFeed(const std::string& root, std::string_view prefix, Futexes futexes);

  Store::Changes next(Deadline deadline, std::stop_token stop) override;

 private:
  struct LeaseState {
    WallClock::time_point end;
    std::set<std::string> keys{};
  };

  Store::Changes read();
  Store::Changes list();
  bool directories_changed();
  void check_leases(std::set<std::string>& changed);
  bool track(const Record& record);
  void untrack(const std::string& key);

  const std::string prefix_;
  const Futexes futexes_;
  const RecordFiles records_;
  const LeaseFiles leases_;
  const bool on_local_disk_;
  Journal journal_;

  std::unordered_map<std::string, Store::Lease> lease_of_;  // By key.
  std::unordered_map<Store::Lease, LeaseState> tracked_;
  std::set<std::pair<WallClock::time_point, Store::Lease>> ends_;
  // When each directory was last modified. The first is that of the prefix.
  std::map<std::string, std::optional<WallClock::time_point>> directories_;
  bool journal_has_grown_ = true;  // Since the last poll.
  bool recheck_ = false;           // The next listing must be followed by another.
  std::uint32_t counter_ = 0;      // The futex, as last read.
  Duration listing_cost_{};
  Deadline poll_due_;
  Deadline listing_due_;
};

}  // namespace farpoint::rendezvous
