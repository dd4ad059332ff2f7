#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "membership/context.hpp"
#include "membership/records.hpp"

namespace farpoint::detail {

/// A node's hold on its name: its lease and its own record. Every call blocks on the store and
/// throws the store's failures. For one thread at a time, except `lease`.
class Tenure {
 public:
  Tenure(DirectoryContext& context, NodeInfo self);

  /// The first claim. It waits for a store that is not up yet, and for the lease of a holder that
  /// cannot be probed. Throws `name_taken` and `bad_record` too.
  void claim(Duration timeout);
  /// Renews the lease. If it has ended, takes a new one and returns false: the records are gone.
  bool renew();
  /// Writes the node's record unless it is there and current. Throws `name_taken` while another
  /// incarnation has the name.
  void restore();
  /// Reads the store. Throws `name_taken` unless the name is still this incarnation's.
  void confirm();
  /// Takes effect at the next `restore`.
  void describe(NodeInfo self);
  void leave();

  Store::Lease lease() const { return lease_; }
  Deadline renewed() const { return renewed_; }

 private:
  struct Rival {
    NodeRecord record;
    Liveness liveness;
  };

  void grant();
  std::optional<Rival> write_record();
  void outlast_rivals(Deadline deadline);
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
  std::optional<NodeRecord> successor_;
};

/// A conditional write that loses this many races in a row gives up.
inline constexpr int max_write_races = 64;

}  // namespace farpoint::detail
