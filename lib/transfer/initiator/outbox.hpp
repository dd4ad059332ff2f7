#pragma once

#include <array>
#include <unordered_map>

#include "transfer/channel/channel.hpp"
#include "transfer/initiator/operation.hpp"

namespace farpoint::detail {

class Link;

/// A link's notifications and messages, which leave in order and only against the owner's credit.
class Outbox {
 public:
  explicit Outbox(Link& link) : link_(link) {}

  void push(Operation& operation);
  void grant(std::array<std::int64_t, mail_kinds> limits);

  /// The next operation that may be sent, or null.
  Operation* next() const;
  /// Adds as much of it as fits, as one record. False if nothing does.
  bool write(Operation& operation, FrameWriter& frame);

  /// A receive has matched a long message, and offers its buffer as the segment `handle`.
  void pull(std::uint64_t id, std::uint32_t handle);
  /// For a long message that nothing holds: false when it has been delivered.
  bool resume(Operation& operation);
  void forget(const Operation& operation);

 private:
  struct Box {
    Queue queue;
    std::int64_t sent = 0;
    std::int64_t limit = 0;
  };

  Box& box_of(const Operation& operation) {
    return boxes_[operation.kind == Operation::Kind::send ? messages : notifications];
  }

  Link& link_;
  std::array<Box, mail_kinds> boxes_;
  std::uint64_t last_id_ = 0;
  std::unordered_map<std::uint64_t, Operation*> announced_;
};

}  // namespace farpoint::detail
