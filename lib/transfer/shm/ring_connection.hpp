#pragma once

#include <deque>

#include "transfer/channel/channel.hpp"
#include "transfer/progress/reactor.hpp"
#include "transfer/shm/arena.hpp"
#include "transfer/shm/ring.hpp"

namespace farpoint::detail {

/// A connection within one host. It has its own two rings, so a sender that dies blocks no other. A
/// Unix socket passes the memfds, wakes a sleeping reader and shows when the peer is gone.
class RingConnection final : public Connection, private EventSource {
 public:
  /// The side that dialled makes the rings, and the other waits for them.
  enum class Rings { make, await };

  RingConnection(Reactor& reactor, Fd socket, Rings rings, const Arena& arena, Labels labels);
  ~RingConnection() override { shut_down(); }

  void expect_answer() override;
  bool answer_goes_first() const override { return answer_likely_; }
  void share_memory() override;
  Fd take_shared_memory() override;

 private:
  struct Queued {
    std::unique_ptr<std::byte[]> bytes;  // NOLINT(*-avoid-c-arrays): left uninitialised
    std::size_t size = 0;
  };

  void attach(const Fd& file, Rings rings);
  std::byte* reserve(std::size_t capacity) override;
  void transmit(const FrameHeader& header, std::size_t size, const Pieces& payload) override;
  void shut_down() override;
  bool drain_backlog();
  bool read_frames(unsigned most);
  bool read_socket();
  void wake_peer();

  void readable() override;
  bool poll() override;
  bool arm() override;
  void disarm() override;

  Reactor& reactor_;
  Fd socket_;
  const Arena& arena_;
  Fd passed_;
  std::optional<Error> not_passed_;
  std::optional<Error> socket_failure_;
  Mapping rings_;
  std::optional<RingWriter> writer_;
  std::optional<RingReader> reader_;
  Deadline delivered_at_;       // When the program was last given something that it may answer.
  bool answered_ = false;       // It has done so promptly.
  bool answer_likely_ = false;  // The frame that is being delivered is such, and so was the last.
  std::byte* reserved_ = nullptr;  // Null while the frame is being built in `unqueued_`.
  Queued unqueued_;
  std::deque<Queued> backlog_;
  std::shared_ptr<Actor> alarm_ = std::make_shared<Actor>();
};

}  // namespace farpoint::detail
