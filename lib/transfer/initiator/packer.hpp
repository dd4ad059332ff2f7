#pragma once

#include "transfer/initiator/lane.hpp"
#include "transfer/initiator/outbox.hpp"

namespace farpoint::detail {

/// Fills one work frame, and makes sure that the reply will fit in one frame too. Short blocks are
/// copied into the body, and long ones are detached if the connection can send a payload.
class Packer {
 public:
  Packer(Channel& channel, SentFrame& sent)
      : limits_(channel.limits()), sent_(sent), frame_(channel) {}

  bool empty() const { return records_ == 0; }
  /// What the frame takes of its lane's window. The least bounds the number of short frames there.
  std::size_t size() const {
    return std::max({std::size_t{1024}, frame_.size(), reply_size_ + detached_});
  }

  std::size_t body_size() const { return limits_.frame - frame_.room(); }

  void add_messages(Outbox& outbox, Deadline now);
  /// Adds blocks of the operation's current run, and its notification too if those are the last and
  /// `outbox` is given. Returns false when the frame is full.
  bool add_run(Operation& operation, Outbox* outbox);
  void send(FrameType type);

 private:
  bool add_blocks(Cursor& cursor, RecordKind kind);
  bool add_whole_blocks(Cursor& cursor, RecordKind kind);
  std::uint64_t add_piece(const Import& import, const Block& rest, RecordKind kind);
  bool add_atomic(Operation& operation);
  std::byte* write_puts(std::span<const Block> blocks, std::uint32_t handle, std::byte* place);
  std::byte* write_gets(std::span<const Block> blocks, std::uint32_t handle, std::byte* place);
  void write(std::span<const Block> blocks, std::uint32_t handle, RecordKind kind,
             std::size_t copied, std::size_t detached);
  /// A block's record is in both the frame and the reply, and its data is in one of them.
  std::size_t room() const { return std::min(frame_.room(), limits_.frame - reply_size_); }
  std::size_t payload_room() const { return limits_.payload - detached_; }

  const Connection::Limits limits_;
  SentFrame& sent_;
  FrameWriter frame_;
  std::uint32_t records_ = 0;
  std::uint64_t grant_ = 0;     // That of all its blocks.
  std::size_t reply_size_ = 0;  // Any record may be answered by a refusal, which is a record too.
  std::size_t detached_ = 0;    // The payloads of the frame and of its reply together.
};

}  // namespace farpoint::detail
