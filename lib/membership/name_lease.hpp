#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "membership/context.hpp"
#include "membership/records.hpp"

namespace farpoint::detail {

/// Holds a node's name in the store, as the node's record under a lease. Calls block on the store
/// and throw its errors. Only `lease` is thread-safe.
class NameLease {
 public:
  NameLease(DirectoryContext& context, NodeInfo self);

  /// Claims the name. It waits for a store that is not up yet, and for a holder that does not
  /// answer probes to show that it lives or to lose its lease. It may also throw `name_taken` or
  /// `bad_record`.
  void claim(Duration timeout);
  /// Renews the lease. If it has ended, and its records with it, takes a new one and returns false.
  bool renew();
  /// Writes the node's record if it is missing or out of date. Throws `name_taken` while another
  /// incarnation holds the name.
  void restore();
  /// Writes the record again, which shows a node that claims the name that this one is alive.
  void rewrite();
  /// Checks in the store that this incarnation still holds the name, or throws `name_taken`.
  void confirm();
  /// Sets the record that the next `restore` writes.
  void set_info(NodeInfo self);
  void leave();

  Store::Lease lease() const { return lease_; }
  Deadline renewed() const { return renewed_; }

 private:
  struct Holder {
    NodeRecord record;
    Store::Revision revision;
    Liveness liveness;
  };

  void grant();
  std::optional<Holder> write_record();
  void wait_for_name(Deadline deadline);
  bool advertises_addresses_of(const Presence& holder) const;
  bool is_reached_at(const std::vector<NodeAddress>& addresses);
  void ask_for_sign_of_life(std::uint64_t holder);
  void withdraw_request();
  bool successor_may_live();
  Error taken_by(const Peer& holder, std::string_view advice) const;

  DirectoryContext& context_;
  Store& store_;
  const std::string key_;
  NodeRecord record_;
  std::atomic<Store::Lease> lease_ = 0;
  bool granted_ = false;
  Deadline renewed_;
  std::optional<Store::Revision> revision_;
  bool current_ = false;
  std::optional<Store::Entry> request_;  // The request for a sign of life, while it stands.
  std::optional<NodeRecord> successor_;
  std::optional<Deadline> successor_missing_since_;
};

inline constexpr Duration tombstone_ttl = std::chrono::seconds(10);

/// A conditional write that loses this many races in a row gives up.
inline constexpr int max_write_races = 64;

}  // namespace farpoint::detail
