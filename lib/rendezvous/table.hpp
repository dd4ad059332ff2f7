#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

/// The in-memory state of a `mem://` store or the HTTP server. It has no lock and no thread. Its
/// owner must call `expire` before each use, and again at `next_expiry`.
///
/// The records of an ended lease are hidden at once, but each `expire` removes only a few of them,
/// so that a large lease holds up no other client.
class Table {
 public:
  using Revision = Store::Revision;
  using Lease = Store::Lease;

  /// `changed` is called with each key that is written, erased or expired.
  explicit Table(std::function<void(std::string_view key)> changed);

  Lease grant(Duration ttl);
  bool renew(Lease lease);
  void revoke(Lease lease);
  bool has_lease(Lease lease) const;

  void expire();
  Deadline next_expiry() const;

  /// Writes if the key's revision is `expected`, or if both are absent. The lease must exist.
  std::optional<Revision> put(std::string_view key, std::string_view value, Lease lease,
                              std::optional<Revision> expected);
  bool erase(std::string_view key, Revision expected);

  std::optional<Store::Entry> get(std::string_view key) const;
  Store::Listing list(std::string_view prefix) const;
  Revision revision() const { return revision_; }
  /// It also returns true if `since` is older than the history, or comes from another table.
  bool changed_since(std::string_view prefix, Revision since) const;
  /// Gives a complete listing if `since` is older than the history, or comes from another table.
  Store::Changes changes(std::string_view prefix, Revision since) const;

 private:
  struct Record {
    std::string value;
    Revision revision = 0;
    Lease lease = 0;
  };
  struct LeaseState {
    Duration ttl{};
    Deadline end{};
    bool ended = false;
    std::set<std::string_view> keys{};  // Views of the keys of records_.
  };
  using Records = std::map<std::string, Record, std::less<>>;

  bool remembers(Revision since) const;
  void end_lease(Lease lease);
  void sweep();
  void remove(Records::iterator record);
  Revision note_change(std::string_view key);

  std::function<void(std::string_view)> changed_;
  Records records_;
  std::unordered_map<Lease, LeaseState> leases_;
  std::set<std::pair<Deadline, Lease>> ends_;
  std::deque<Lease> unswept_;  // The ended leases that may still have records.
  Deadline swept_at_;
  Revision revision_;
  std::deque<std::string> history_;  // The keys of the latest revisions, oldest first.
};

}  // namespace farpoint::rendezvous
