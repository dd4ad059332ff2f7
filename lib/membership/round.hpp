#pragma once

#include <map>
#include <mutex>
#include <set>

#include "membership/membership.hpp"
#include "membership/record_publisher.hpp"

namespace farpoint::detail {

/// Keeps a barrier's round and outcome records under a separate lease, because their writer may
/// exit before the other members have read them.
class BarrierOutcomes {
 public:
  explicit BarrierOutcomes(DirectoryContext& context) : context_(context) {}

  Store::Lease lease();
  void forget_lease();

  void wrote(const std::string& barrier, Store::Entry outcome, std::vector<std::uint64_t> members);
  /// Erases the last outcome that this node wrote, if all its members have now passed the barrier
  /// again and so have read it.
  void passed(const std::string& barrier, const std::vector<std::uint64_t>& members);

 private:
  struct Written {
    Store::Entry outcome;
    std::vector<std::uint64_t> members;
  };

  DirectoryContext& context_;
  std::mutex mutex_;
  Store::Lease lease_ = 0;
  Deadline good_until_;
  std::map<std::string, Written> written_;
};

/// Runs the barrier protocol of docs/membership.md for one call. Its methods block on the store and
/// throw the store's errors, after which they may be called again.
class BarrierRound {
 public:
  struct Parts {
    DirectoryContext& context;
    RecordPublisher& publisher;
    Membership& membership;
    BarrierOutcomes& outcomes;
  };

  enum class Step { look_again, wait, ended };

  BarrierRound(Parts parts, std::string name, std::size_t members, Membership::BarrierTimes times);

  /// Takes the next step of the protocol, given a listing of the barrier's keys.
  Step advance(const Store::Listing& listing);
  /// Erases this node's arrival, and an earlier outcome that is no longer needed.
  void withdraw();

  /// Valid once `advance` has returned `ended`.
  const Outcome& outcome() const { return outcome_; }
  /// The number of live nodes in the round, including this one.
  std::size_t arrived() const { return arrived_; }
  /// The number of distinct arrivals seen so far, which never falls.
  std::size_t progress() const { return counted_.size(); }
  std::optional<Outcome> loss() const;

 private:
  Step join(const Store::Listing& listing);
  void arrive(std::uint64_t round, const Store::Entry* earlier);
  std::vector<const Arrival*> live_arrivals(const Store::Listing& listing, std::uint64_t round);
  void find_dead(const std::vector<const Arrival*>& arrivals);
  void probe_once(const std::vector<const Arrival*>& arrivals);
  std::optional<Outcome> decide(const std::vector<const Arrival*>& arrivals) const;
  Step propose(std::uint64_t round, Outcome outcome);
  Step accept(Outcome outcome);
  void erase_arrival();

  Parts parts_;
  Store& store_;
  const std::string name_;
  const std::size_t members_;
  const Membership::BarrierTimes times_;
  std::optional<std::uint64_t> round_;
  std::optional<Store::Revision> arrival_revision_;
  std::map<std::string, std::pair<Store::Revision, Arrival>> parsed_;  // By key.
  // The revisions in this call's first listing, by key. They may be left over from a killed job.
  std::optional<std::map<std::string, Store::Revision>> earlier_;
  std::map<std::uint64_t, bool> answered_;  // What the probe of each earlier arrival found.
  std::set<std::uint64_t> counted_;
  std::set<std::uint64_t> dead_;
  std::size_t arrived_ = 1;
  Outcome outcome_;
  std::optional<Store::Entry> written_;
};

}  // namespace farpoint::detail
