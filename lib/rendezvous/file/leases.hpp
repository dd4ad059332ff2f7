#pragma once

#include "farpoint/rendezvous/store.hpp"
#include "rendezvous/file/files.hpp"

namespace farpoint::rendezvous {

/// Keeps each lease as a directory under `leases/`. Its file `term` holds the lease's TTL, and that
/// file's modification time is the expiry time. One more file per record holds the record's key.
class LeaseFiles {
 public:
  using Lease = Store::Lease;

  explicit LeaseFiles(std::string root) : root_(std::move(root)) {}

  /// Returns nothing if it lost a race and should be retried.
  std::optional<Lease> grant(Duration ttl) const;
  bool renew(Lease lease) const;
  /// Returns the expiry time, or nothing if it has passed, after which the lease cannot be renewed.
  std::optional<WallClock::time_point> end_of(Lease lease) const;

  /// Adds a record to the lease. Returns false if the lease has ended.
  bool attach(Lease lease, Store::Revision revision, std::string_view key) const;
  void detach(Lease lease, Store::Revision revision) const;

  using Erase = std::function<bool(std::string_view key, Store::Revision)>;
  /// Ends the lease, calls `erase` for each of its records and removes its files. If `erase`
  /// returns false, so does this, and the rest is left for a later call.
  bool revoke(Lease lease, const Erase& erase) const;
  std::vector<Lease> all() const;

 private:
  std::string path_of(Lease lease) const;

  std::string root_;
};

}  // namespace farpoint::rendezvous
