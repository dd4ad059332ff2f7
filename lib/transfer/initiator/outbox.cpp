#include "transfer/initiator/outbox.hpp"

namespace farpoint::detail {

void Outbox::add_credit(Control credit) {
  const auto raise = [](Box& box, std::uint64_t total) {
    box.credit = std::max(box.credit, static_cast<std::int64_t>(total));
  };
  raise(boxes_[notifications], credit.id);
  raise(boxes_[messages], credit.value);
}

Operation* Outbox::next() const {
  for (const Box& box : boxes_) {
    if (box.queue.empty()) continue;
    if (box.queue.front().stage() == Operation::Stage::sending || box.spent < box.credit)
      return &box.queue.front();
  }
  return nullptr;
}

std::optional<std::size_t> Outbox::write(Operation& operation, FrameWriter& frame, Deadline now) {
  if (frame.room() < sizeof(Record) + sizeof(Control)) return std::nullopt;
  Box& box = box_of(operation);
  const Bytes whole = operation.is_long_message() ? Bytes() : operation.payload();
  if (operation.stage() == Operation::Stage::awaiting_credit) {
    operation.enter(Operation::Stage::sending);
    box.spent += inbox_cost(whole.size());
    box.written = 0;
  }
  const Bytes part = whole.subspan(
      box.written, std::min(whole.size() - box.written, frame.room() - sizeof(Record)));
  box.written += part.size();
  const bool last = box.written == whole.size();
  using enum RecordKind;
  if (operation.is_long_message()) {
    announced_[operation.number()] = {&operation, 0};
    frame.add({announce, 0, operation.tag(), sizeof(Control)},
              bytes_of(Control{operation.number(), operation.payload().size()}));
  } else if (operation.notifies()) {
    frame.add({last ? notification : notification_part, 0, 0, part.size()}, part);
  } else {
    frame.add({last ? message : message_part, 0, operation.tag(), part.size()}, part);
  }
  box.queue.progressed = now;
  if (last) operation.leave_queue();
  return part.size();
}

bool Outbox::write_behind(Operation& put, FrameWriter& frame, std::uint32_t first_record) {
  Box& box = boxes_[notifications];
  const Bytes payload = put.payload();
  if (!box.queue.empty() || box.spent >= box.credit ||
      frame.room() < sizeof(Record) + payload.size())
    return false;
  box.spent += inbox_cost(payload.size());
  frame.add({RecordKind::notification, first_record + 1, 0, payload.size()}, payload);
  put.set_notified();
  return true;
}

Operation* Outbox::pull(std::uint64_t id, std::uint32_t handle) {
  const auto found = announced_.find(id);
  if (found == announced_.end()) return nullptr;
  found->second.handle = handle;
  return found->second.operation;
}

}  // namespace farpoint::detail
