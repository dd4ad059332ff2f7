#pragma once

#include "transfer/initiator/lanes.hpp"

namespace farpoint::detail {

/// The direct path: UCP's puts and gets with no request each, in flights that one flush completes.
class DirectPath {
 public:
  explicit DirectPath(Link& link) : link_(link) {}

  /// Lands the flights that are complete, and starts more.
  void settle();

  /// Once the lanes have closed: whether UCX touches no flight's buffers any more.
  bool quiet();
  /// Gives a flight with the same shares, of which UCX knows nothing.
  std::unique_ptr<Flight> write_off(std::unique_ptr<Flight> flight);

  Queue queue;

 private:
  struct Load;

  Lane* next_lane();
  void send_flight(Lane& lane);
  ucp::Status issue(Operation& operation, Lane& lane, Flight& flight, Load& load);
  const ucp::RemoteKey& key_for(Lane& lane, const Import& import);

  Link& link_;
  std::size_t turn_ = 0;
  Deadline closed_at_ = Deadline::max();
};

}  // namespace farpoint::detail
