#pragma once

#include "transfer/initiator/endpoint_order.hpp"
#include "transfer/initiator/send_queue.hpp"

namespace farpoint::detail {

/// The transfers that need the CUDA driver on this side, a chunk at a time. To a segment that is
/// mapped, a chunk is one job of the DeviceCopier. Otherwise it is a job between the GPU and a
/// staging buffer, and a transfer of that buffer on the segment's own path.
class DevicePath {
 public:
  DevicePath(LinkBase& link, PathEvents& events) : link_(link), events_(events) {}

  void push(Operation& operation) { queue_.push(operation); }
  /// Starts chunks, while there is room for them.
  void send();
  /// Takes the chunks whose job or transfer has ended to their next step.
  void collect() {
    if (!stepped_.empty()) collect_stepped();
  }

 private:
  struct Chunk;
  class Part;

  void start_chunk(Operation& operation);
  void start_copy(const std::shared_ptr<Chunk>& chunk);
  void start_transfer(const std::shared_ptr<Chunk>& chunk);
  void step_ended(std::shared_ptr<Chunk> chunk, const std::optional<Error>& error);
  void collect_stepped();

  LinkBase& link_;
  PathEvents& events_;
  OperationQueue queue_;
  std::size_t window_used_ = 0;
  std::vector<std::shared_ptr<Chunk>> stepped_;
  std::shared_ptr<EndpointOrder> order_;  // That of the transfers of staging buffers.
};

/// The transfers that wait for a CUDA event. The driver cannot wake a thread for one of many
/// events, so this asks for each in turn.
class EventWaits {
 public:
  EventWaits(LinkBase& link, PathEvents& events) : link_(link), events_(events) {}

  void push(Operation& operation);
  /// Dispatches one of them if its event has come, and returns whether it has left the queue.
  bool ask(Operation& operation);
  /// Dispatches those whose event has come, and sets the link's timer for the rest.
  void poll() {
    if (!queue_.empty()) poll_queue();
  }

 private:
  void poll_queue();

  LinkBase& link_;
  PathEvents& events_;
  OperationQueue queue_;
  Deadline next_poll_;
};

}  // namespace farpoint::detail
