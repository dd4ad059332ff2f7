#pragma once

#include <deque>
#include <functional>

#include "transfer/channel/channel.hpp"
#include "transfer/progress/reactor.hpp"
#include "transfer/shm/arena.hpp"
#include "transfer/shm/ring.hpp"

namespace farpoint::detail {

/// A connection within one host. It has its own two rings, so a sender that dies blocks no other. A
/// Unix socket passes the memfds, wakes a sleeping reader and shows when the peer is gone.
class ShmChannel final : public Channel, private EventSource {
 public:
  /// Throws `peer_lost` when nobody listens, and `unauthorized` when another user does.
  static std::unique_ptr<Channel> connect(Reactor& reactor, std::uint64_t incarnation);

  /// The accepting end passes `arena` to its peer. The connecting end gives null.
  ShmChannel(Reactor& reactor, Fd socket, const Arena* arena);
  ~ShmChannel() override { close(); }

  /// The accepting end calls this at once, which saves a trip through epoll.
  void readable() override;
  Fd take_shared_memory() override;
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

  Reactor& reactor_;
  Fd socket_;
  const Arena* arena_;
  Fd passed_;
  Mapping rings_;
  std::optional<RingWriter> writer_;
  std::optional<RingReader> reader_;
  std::byte* reserved_ = nullptr;  // Null while the frame is being built in the backlog.
  std::deque<Queued> backlog_;
  std::shared_ptr<Actor> alarm_ = std::make_shared<Actor>();
};

/// Accepts the links of processes that share this network namespace and user.
class ShmListener final : public Actor, private EventSource {
 public:
  ShmListener(Reactor& reactor, std::uint64_t incarnation, std::function<void(Fd)> accepted);
  ~ShmListener() override { reactor_.unwatch(socket_.get()); }

 private:
  void readable() override { reactor_.schedule(*this); }
  void run() override;
  void on_timer(Deadline now) override;

  Reactor& reactor_;
  std::function<void(Fd)> accepted_;
  Fd socket_;
  bool warned_ = false;
};

}  // namespace farpoint::detail
