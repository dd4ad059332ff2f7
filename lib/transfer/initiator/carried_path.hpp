#pragma once

#include "transfer/initiator/link_meters.hpp"
#include "transfer/initiator/packer.hpp"
#include "transfer/initiator/send_queue.hpp"

namespace farpoint::detail {

/// The initiator's half of the carried path: it packs many blocks into each frame, keeps a window
/// of frames in flight on each lane, and applies the owner's replies.
class CarriedPath {
 public:
  CarriedPath(LinkBase& link, Lanes& lanes, LinkMeters& meters, Outbox& outbox, PathEvents& events)
      : link_(link),
        lanes_(lanes),
        meters_(meters),
        outbox_(outbox),
        events_(events),
        queue_(Path::carried, lanes, events) {}

  void push(Operation& operation) { queue_.push(operation); }
  bool has_work() { return outbox_.next() != nullptr || !queue_.empty(); }
  /// Sends frames until nothing waits or the windows are full, or the turn's budget is spent.
  void send();
  // These throw `incompatible_peer` if the reply does not match what was sent.
  static void locate_payload(const Lane& lane, const Frame& frame, Pieces& pieces);
  void receive(Lane& lane, const Frame& frame);

 private:
  /// Returns how many steps of the budget that took.
  unsigned send_frame(Lane& lane);
  void send_packed(Lane& lane, Packer& packer, std::unique_ptr<SentFrame> sent, bool more_follows);
  const Operation& refused(const SentFrame& frame, std::uint64_t record, errc code);

  LinkBase& link_;
  Lanes& lanes_;
  LinkMeters& meters_;
  Outbox& outbox_;
  PathEvents& events_;
  SendQueue queue_;
  Pool<SentFrame> pool_;
  TurnBudget budget_{link_.node().loop, link_};
  Lane* awaits_next_frame_ = nullptr;  // Its last frame was `more_work`. It is null outside `send`.
};

}  // namespace farpoint::detail
