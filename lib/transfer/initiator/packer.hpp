#pragma once

#include "transfer/initiator/lanes.hpp"
#include "transfer/initiator/outbox.hpp"

namespace farpoint::detail {

/// Fills one work frame, and sees to it that the reply will fit one too.
///
/// A frame that begins with a long block takes only more of those, all puts or all gets, so that
/// their sender can lend them to the channel. In any other frame the data is copied.
class Packer {
 public:
  Packer(Channel& channel, Flight& flight)
      : channel_(channel), limits_(channel.limits()), flight_(flight), frame_(channel) {}

  bool empty() const { return records_ == 0; }

  bool add_mail(Outbox& outbox, Operation& operation);
  /// Adds from the operation's current run. False when the frame is full.
  bool add_run(Operation& operation);
  void send();

 private:
  bool add_blocks(Cursor& cursor, RecordKind kind);
  bool add_whole_blocks(Cursor& cursor, RecordKind kind);
  std::uint64_t add_piece(const Import& import, const Block& rest, RecordKind kind);
  bool add_atomic(Operation& operation);
  void expect(std::byte* into, std::size_t size);
  void share(Operation& operation);
  std::size_t room() const { return frame_.room() - lent_size_; }
  std::size_t reply_room() const { return limits_.frame - reply_size_; }

  Channel& channel_;
  const Channel::Limits limits_;
  Flight& flight_;
  FrameWriter frame_;
  std::uint32_t records_ = 0;
  std::size_t reply_size_ = 0;  // Any record may be answered by a refusal, which is a record too.
  std::optional<RecordKind> lending_;
  std::array<Loan, max_loans> loans_;
  std::size_t lent_size_ = 0;
};

}  // namespace farpoint::detail
