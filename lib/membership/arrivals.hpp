#pragma once

#include <map>
#include <set>

#include "membership/membership.hpp"
#include "membership/mirror.hpp"

namespace farpoint::detail {

/// The arrivals of one round, as its counter sees them. Each is read and checked once.
class Arrivals {
 public:
  /// Whether the round's counter has opened it, or has taken it over from another node.
  enum class Origin { opened, taken_over };

  Arrivals(DirectoryContext& context, std::string_view barrier, std::uint64_t round,
           std::size_t members, Origin origin);

  /// Waits for changes as `Mirror::refresh` does. It may also throw `bad_record`.
  void refresh(Deadline deadline = {}, const std::stop_token& stop = {});
  /// Returns the round's record with that key, or null.
  const Store::Entry* find(std::string_view key) const { return mirror_.find(key); }

  std::size_t size() const { return counted_.size(); }
  /// How many distinct nodes have arrived since this one began to count. It never falls.
  std::size_t newcomers() const { return newcomers_; }
  /// Whether an arrival is not counted, because it may be left over from a killed job.
  bool has_doubts() const { return !doubted_.empty(); }

  /// Returns the outcome that the arrivals give, if any. Nodes that `membership` has lost since
  /// `start`, or that have died on this host, do not count.
  std::optional<Outcome> decide(Membership& membership, Deadline start);

 private:
  void add(const Store::Entry& entry, bool may_be_stale);
  void remove(const std::string& key);
  std::optional<Outcome> outcome() const;

  DirectoryContext& context_;
  const std::string prefix_;
  const std::size_t members_;
  const Place here_ = current_place();
  Mirror mirror_;
  bool awaits_stale_;  // The first refresh is yet to come, and may find arrivals of a killed job.
  std::map<std::string, Arrival> counted_;  // By key, and so sorted by incarnation.
  std::set<std::string> disagreeing_;       // The counted ones that wait for another number.
  std::set<std::string> doubted_;
  std::set<std::uint64_t> seen_;
  std::size_t newcomers_ = 0;
};

}  // namespace farpoint::detail
