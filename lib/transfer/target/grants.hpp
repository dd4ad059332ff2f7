#pragma once

#include <unordered_map>

#include "transfer/target/export.hpp"

namespace farpoint::detail {

/// A node's grants, from their making until their release. Guarded by the node's lock.
class Grants {
 public:
  explicit Grants(EventLoop& loop) : loop_(loop) {}

  std::shared_ptr<GrantState> make(Export& segment);

  /// Returns the grant if it has not been released, and else null.
  std::shared_ptr<GrantState> find(std::uint64_t id) const;
  /// Returns why a transfer under a grant that `find` does not know is refused.
  errc refusal_of_unknown(std::uint64_t id) const {
    return id - first_id_ < made_ ? errc::withdrawn : errc::invalid_argument;
  }

  void count_landing(std::uint64_t id);
  /// Ends `request` once that many transfers have landed.
  void await(const std::shared_ptr<GrantState>& grant, std::uint64_t transfers, Duration timeout,
             const std::shared_ptr<TimedRequest<void>>& request);

  /// Stops the carried transfers under the grant in this call, and asks its claimants to release
  /// it.
  void revoke(GrantState& grant);
  /// Call this when a claimant or a device job has gone. It may destroy the grant.
  void check_released(GrantState& grant);

 private:
  EventLoop& loop_;
  // The start is random, so that an id of an earlier run is unknown. Ids stay positive as signed
  // numbers, for the languages that have no others.
  const std::uint64_t first_id_ = random_id() / 4 + 1;
  std::uint64_t made_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<GrantState>> by_id_;
};

}  // namespace farpoint::detail
