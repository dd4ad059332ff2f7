#pragma once

// UCX_IB_ROCE_SUBNETS, with which a user says which of a RoCE port's addresses may carry RDMA.

#include <string>
#include <string_view>
#include <vector>

#include "farpoint/topology/gid.hpp"

namespace farpoint::topology {

/// A list such as `10.1.0.0/16,fd00::/8`. After a leading `^` it names the subnets to avoid.
class GidSubnets {
 public:
  /// Throws `invalid_argument`.
  explicit GidSubnets(std::string_view text);
  static GidSubnets from_environment();

  /// Whether the list is neither empty nor `all`.
  bool restricts() const { return !subnets_.empty(); }
  /// Returns the entries of a GID table that the list allows. That includes all of InfiniBand's.
  std::vector<Gid> filter(std::vector<Gid> table) const;

 private:
  struct Subnet {
    bool holds(const Gid& gid) const;

    Gid address;
    unsigned bits = 0;
  };

  std::vector<Subnet> subnets_;
  bool excluding_ = false;
};

/// Returns the IP address that a RoCE GID stands for, or nothing if it is valid on one link only.
std::string host_of(const Gid& gid);

}  // namespace farpoint::topology
