#pragma once

#include <deque>

#include "transfer/channel/channel.hpp"
#include "transfer/socket/stream.hpp"

namespace farpoint::detail {

/// What precedes each frame's body on a socket.
struct StreamHeader {
  /// The kernel copies up to half slower between addresses that are aligned differently.
  static constexpr std::size_t payload_alignment = 64;

  /// Counts this header, the body, and the zeros that align a payload.
  std::size_t extent() const {
    const std::size_t size = sizeof(StreamHeader) + body;
    return payload == 0 ? size
                        : size + (payload_alignment - size % payload_alignment) % payload_alignment;
  }

  FrameHeader frame;
  std::uint32_t body = 0;
  std::uint32_t payload = 0;
};

/// A full frame is one segment on loopback.
inline constexpr Connection::Limits socket_limits{
    .frame = 65400, .window = 4 << 20, .payload = 1 << 20, .detach_from = 1024};
/// How much is read past the end of the frame that is known to be coming. More would save system
/// calls, but what belongs to a payload is then copied twice.
inline constexpr std::size_t read_ahead = 20 << 10;

/// Room for a frame, and for the short ones around it.
struct FrameBuffer {
  static constexpr std::size_t capacity = socket_limits.frame + 2 * read_ahead;

  // NOLINTNEXTLINE(*-avoid-c-arrays): left uninitialised
  std::unique_ptr<std::byte[]> bytes = std::make_unique_for_overwrite<std::byte[]>(capacity);
  std::size_t size = 0;
  // For output: what is to be sent, from `next` on, and a copy of that if it had to be made.
  Pieces pieces;
  std::size_t next = 0;
  std::string copy;
  std::vector<std::shared_ptr<void>> kept;  // Owners of pieces.
};

/// The buffers that the sockets under one lock share, so that an idle socket holds none and a busy
/// one finds them in the CPU's cache.
class BufferPool {
 public:
  std::unique_ptr<FrameBuffer> take();
  void give_back(std::unique_ptr<FrameBuffer> buffer);

  Pieces scratch;  // The list for one system call.

 private:
  std::vector<std::unique_ptr<FrameBuffer>> spare_;
};

/// Moves `next` past `size` bytes of `pieces`, and returns what is left of `size`.
std::size_t skip_pieces(Pieces& pieces, std::size_t& next, std::size_t size);

/// The frames that wait for a socket. Their payloads stay where they are.
class OutputQueue {
 public:
  explicit OutputQueue(BufferPool& pool) : pool_(pool) {}

  std::size_t size() const { return size_; }
  /// Returns room for a body of up to `capacity` bytes, which `commit` queues.
  std::byte* reserve(std::size_t capacity);
  void commit(const FrameHeader& header, std::size_t size, const Pieces& payload);
  /// Keeps this alive until the frame that has been reserved is sent.
  void keep(std::shared_ptr<void> owner) { buffers_.back()->kept.push_back(std::move(owner)); }
  /// Sends as much as the stream takes, and returns whether that was all.
  bool send(Stream& stream);
  /// Copies the payloads that wait, so that their owners may have the memory back.
  void copy_payloads();
  /// Drops what waits. Room that is reserved stays valid.
  void discard();

 private:
  BufferPool& pool_;
  std::deque<std::unique_ptr<FrameBuffer>> buffers_;
  std::size_t size_ = 0;
};

}  // namespace farpoint::detail
