#pragma once

#include <chrono>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

using WallClock = std::chrono::system_clock;

/// One directory per lease under `leases/`. Its file `term` holds the lease's length, and has its
/// end as the time of modification. A file per record names that record's key, so that ending a
/// lease needs no search.
class LeaseFiles {
 public:
  using Lease = Store::Lease;

  explicit LeaseFiles(std::string root) : root_(std::move(root)) {}

  /// Nothing when a race was lost.
  std::optional<Lease> grant(Duration ttl) const;
  bool renew(Lease lease) const;
  /// Nothing for a lease that has ended. Once anyone has seen that, it cannot be renewed.
  std::optional<WallClock::time_point> end_of(Lease lease) const;

  /// False when the lease has ended.
  bool attach(Lease lease, Store::Revision revision, std::string_view key) const;
  void detach(Lease lease, Store::Revision revision) const;

  using Erase = std::function<void(std::string_view key, Store::Revision)>;
  /// Ends the lease, has its records erased and removes its files.
  void revoke(Lease lease, const Erase& erase) const;
  std::vector<Lease> all() const;

 private:
  std::string path_of(Lease lease) const;

  std::string root_;
};

}  // namespace farpoint::rendezvous
