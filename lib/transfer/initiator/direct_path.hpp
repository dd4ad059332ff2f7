#pragma once

#include "transfer/initiator/link_meters.hpp"
#include "transfer/initiator/rma_list.hpp"
#include "transfer/initiator/send_queue.hpp"

namespace farpoint::detail {

/// The direct path. It issues UCP puts and gets without a request for each, in batches that one
/// flush completes. For a rail that has a progress thread it only lists them.
class DirectPath {
 public:
  DirectPath(LinkBase& link, Lanes& lanes, LinkMeters& meters, PathEvents& events)
      : link_(link),
        lanes_(lanes),
        meters_(meters),
        events_(events),
        queue_(Path::direct, lanes, events) {}

  void push(Operation& operation) { queue_.push(operation); }
  /// Releases the batches that are complete, and starts more.
  void send();
  /// Call this once the lanes have closed. It releases every batch and returns true, or returns
  /// false while UCX may still touch their buffers.
  bool release_all();

 private:
  struct Load;

  void send_batch(Lane& lane);
  ucp::Status issue(Operation& operation, Lane& lane, RmaBatch& batch, Load& load);
  void abort(Operation& operation, const Import& import, const Lane& lane, const Error& error);
  const ucp::RemoteKey& key_for(Lane& lane, const Import& import);

  LinkBase& link_;
  Lanes& lanes_;
  LinkMeters& meters_;
  PathEvents& events_;
  SendQueue queue_;
  Pool<RmaBatch> pool_;
  RmaList list_;
  Deadline closed_at_ = Deadline::max();
};

}  // namespace farpoint::detail
