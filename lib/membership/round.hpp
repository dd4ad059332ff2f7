#pragma once

#include <map>
#include <mutex>
#include <set>

#include "membership/keeper.hpp"
#include "membership/membership.hpp"

namespace farpoint::detail {

/// Keeps a barrier's shared records for longer than their writer, which may exit as it passes.
class Afterlife {
 public:
  explicit Afterlife(DirectoryContext& context) : context_(context) {}

  Store::Lease lease();
  void forget_lease();

  void wrote(const std::string& barrier, Store::Entry outcome, std::vector<std::uint64_t> members);
  /// Erases the outcome that this node wrote last, if all its members are among those who have now
  /// passed again, and so have read it.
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

/// One call's part in a barrier's protocol; docs/membership.md describes it. It blocks on the store
/// and throws the store's failures, after which it can go on.
class BarrierRound {
 public:
  struct Parts {
    DirectoryContext& context;
    Keeper& keeper;
    Membership& membership;
    Afterlife& afterlife;
  };

  enum class Step { look_again, wait, ended };

  BarrierRound(Parts parts, std::string name, std::size_t members, Membership::Wait wait);

  /// Takes the next step that a listing of the barrier's prefix calls for.
  Step advance(const Store::Listing& listing);
  /// Takes the arrival out of the store, and what else is no longer needed.
  void withdraw();

  /// After `ended`.
  const Outcome& outcome() const { return outcome_; }
  /// The live nodes in the round, this one included.
  std::size_t arrived() const { return arrived_; }
  /// Rises with each arrival that was not seen before.
  std::size_t progress() const { return counted_.size(); }
  std::optional<Outcome> loss() const;

 private:
  Step join(const Store::Listing& listing);
  void arrive(std::uint64_t round, const Store::Entry* earlier);
  std::vector<const Arrival*> live_arrivals(const Store::Listing& listing, std::uint64_t round);
  void find_dead(const std::vector<const Arrival*>& arrivals);
  std::optional<Outcome> judge(const std::vector<const Arrival*>& arrivals) const;
  Step propose(std::uint64_t round, Outcome outcome);
  Step accept(Outcome outcome);
  void erase_arrival();

  Parts parts_;
  Store& store_;
  const std::string name_;
  const std::size_t members_;
  const Membership::Wait wait_;
  std::optional<std::uint64_t> round_;
  std::optional<Store::Revision> arrival_revision_;
  std::map<std::string, std::pair<Store::Revision, Arrival>> parsed_;  // By key.
  std::set<std::uint64_t> counted_;
  std::set<std::uint64_t> dead_;
  std::size_t arrived_ = 1;
  Outcome outcome_;
  std::optional<Store::Entry> written_;
};

}  // namespace farpoint::detail
