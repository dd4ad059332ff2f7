#pragma once

#include <array>
#include <unordered_map>

#include "transfer/channel/frame_writer.hpp"
#include "transfer/initiator/operation.hpp"

namespace farpoint::detail {

/// A link's notifications and messages. Each class leaves in order, and only against the credit
/// that the owner has given for it.
class Outbox {
 public:
  void push(Operation& operation) { box_of(operation).queue.push(operation); }
  /// Takes the fields of a `credit` frame.
  void add_credit(Control credit);

  /// Returns the next operation that may be sent, or null.
  Operation* next() const;
  /// Adds as much of it to the frame as fits in one record. Returns how many of the program's bytes
  /// that was, or nothing if the frame is full.
  std::optional<std::size_t> write(Operation& operation, FrameWriter& frame, Deadline now);

  /// Adds a put's notification behind its blocks, which start at `first_record`, if it is next in
  /// order, has credit and fits whole. Returns whether it did.
  bool write_behind(Operation& put, FrameWriter& frame, std::uint32_t first_record);

  /// Records that a receive offers its buffer for the long message `id`, as the segment `handle`.
  /// Returns the message's operation, or null if it has ended.
  Operation* pull(std::uint64_t id, std::uint32_t handle);
  /// Takes the handle that was offered for a long message, or returns 0.
  std::uint32_t take_pull(const Operation& operation) {
    return std::exchange(announced_.at(operation.number()).handle, 0);
  }
  /// Forgets a long message that is ending, and returns whether it had been announced.
  bool forget(const Operation& operation) { return announced_.erase(operation.number()) != 0; }

 private:
  struct Box {
    OperationQueue queue;
    std::size_t written = 0;  // How much of the first operation has been sent.
    std::int64_t spent = 0;
    std::int64_t credit = 0;
  };
  struct Announced {
    Operation* operation;
    std::uint32_t handle;
  };

  Box& box_of(const Operation& operation) {
    return boxes_[operation.notifies() ? notifications : messages];
  }

  std::array<Box, message_classes> boxes_;
  std::unordered_map<std::uint64_t, Announced> announced_;  // By the operation's number.
};

}  // namespace farpoint::detail
