#pragma once

#include <deque>
#include <functional>

#include "transfer/channel/channel.hpp"
#include "transfer/progress/reactor.hpp"
#include "transfer/shm/arena.hpp"
#include "transfer/shm/ring.hpp"

namespace farpoint::detail {

/// A lane within one host: two rings of its own, so that a sender that dies harms no other, and a
/// unix socket that passes the descriptors, wakes a sleeper and shows when the other side is gone.
class LocalChannel final : public Channel, private Source {
 public:
  using Receiver = std::function<void(const Frame&)>;

  /// Throws `peer_lost` when nobody listens, and `unauthorized` when another user does.
  static std::unique_ptr<LocalChannel> connect(Reactor& reactor, std::uint64_t incarnation,
                                               Receiver receiver);

  /// With an `arena` it is the owner's end, and offers that to the other.
  LocalChannel(Reactor& reactor, Fd socket, const Arena* arena, Receiver receiver);
  ~LocalChannel() override { close(); }

  /// The owner's arena, which arrives before the owner's first frame.
  Fd take_arena();

  /// Reads the socket without waiting to be told.
  void look() { readable(); }

  void close() override;
  bool closed() const override { return !socket_; }

 private:
  struct Queued {
    std::unique_ptr<std::byte[]> bytes;  // NOLINT(*-avoid-c-arrays): left uninitialised
    std::size_t size = 0;
  };

  void attach(const Fd& rings);
  std::byte* reserve(std::size_t capacity) override;
  void transmit(const FrameHeader& header, std::size_t size) override;
  bool drain_backlog();
  bool read_frames(unsigned most);
  void read_socket();
  void wake_peer();

  bool poll() override;
  bool arm() override;
  void disarm() override;
  void readable() override;

  Fd socket_;
  const Arena* arena_;
  Receiver receiver_;
  Fd passed_;
  Mapping rings_;
  std::optional<RingWriter> writer_;
  std::optional<RingReader> reader_;
  std::byte* reserved_ = nullptr;  // In the ring; null when the frame is the backlog's last.
  std::deque<Queued> backlog_;
  std::shared_ptr<Actor> alarm_ = std::make_shared<Actor>();
};

/// Accepts the links of processes that share this network namespace and user.
class LocalListener final : public Actor, private Source {
 public:
  LocalListener(Reactor& reactor, std::uint64_t incarnation, std::function<void(Fd)> accepted);
  ~LocalListener() override { reactor_.unwatch(socket_.get()); }

 private:
  void readable() override { reactor_.schedule(*this); }
  void settle() override;
  void tick(Deadline now) override;

  Reactor& reactor_;
  std::function<void(Fd)> accepted_;
  Fd socket_;
  bool warned_ = false;
};

}  // namespace farpoint::detail
