#pragma once

#include "transfer/lanes.hpp"

namespace farpoint::detail {

/// The direct path: UCP's puts and gets with no request each, in flights that one flush completes.
class DirectPath {
 public:
  explicit DirectPath(Link& link) : link_(link) {}

  /// Lands the flights that are complete, and starts more.
  void settle();

  Queue queue;

 private:
  struct Load;

  Lane* next_lane();
  void send_flight(Lane& lane);
  ucp::Status issue(Operation& operation, Lane& lane, Flight& flight, Load& load);
  const ucp::RemoteKey& key_for(Lane& lane, const Import& import);

  Link& link_;
  std::size_t turn_ = 0;
};

}  // namespace farpoint::detail
