#pragma once

#include "transfer/initiator/packer.hpp"

namespace farpoint::detail {

/// The initiator's half of the carried path: it packs many blocks into each frame, keeps a window
/// of frames in flight on each lane, and applies the owner's replies.
class CarriedPath {
 public:
  CarriedPath(Link& link, Outbox& outbox) : link_(link), outbox_(outbox) {}

  void pump();
  /// Throws `incompatible_peer` at a reply that does not fit what was asked.
  void receive(Lane& lane, const Frame& frame);

  Queue queue;

 private:
  Lane* next_lane();
  void send_frame(Lane& lane);
  void pack_transfers(Packer& packer, const Lane& lane);
  const Operation& refuse(const Flight& flight, std::uint64_t record, errc code);

  Link& link_;
  Outbox& outbox_;
  std::size_t turn_ = 0;
};

}  // namespace farpoint::detail
