#pragma once

#include <map>
#include <mutex>

#include "membership/context.hpp"
#include "membership/records.hpp"

namespace farpoint::detail {

/// Writes and reads the outcomes of barriers. They have a separate lease, because their writer may
/// exit before the other members have read them. A long list of released members is written in
/// parts, so that each member reads only its own. The methods throw the store's errors.
class BarrierOutcomes {
 public:
  explicit BarrierOutcomes(DirectoryContext& context) : context_(context), store_(*context.store) {}

  Store::Lease lease();
  void forget_lease();

  /// Returns false if the round already has an outcome. The members must be sorted.
  bool write(const std::string& barrier, std::uint64_t round, Outcome outcome);
  /// Whether a `released` outcome includes this node.
  bool includes_us(const std::string& barrier, const Outcome& outcome);
  /// Erases the earlier outcome that this node wrote, if `outcome` has released all its members
  /// again, which shows that they have read it.
  void passed(const std::string& barrier, std::uint64_t round, const Outcome& outcome);

 private:
  struct Written {
    std::vector<std::pair<std::string, Store::Revision>> records;
    std::vector<std::uint64_t> members;
  };

  std::vector<std::uint64_t> read_part(const std::string& barrier, const Outcome& outcome,
                                       std::size_t part);

  DirectoryContext& context_;
  Store& store_;
  std::mutex mutex_;
  Store::Lease lease_ = 0;
  Deadline good_until_;
  std::map<std::pair<std::string, std::uint64_t>, Written> written_;  // By barrier and round.
};

}  // namespace farpoint::detail
