#include "transfer/initiator/outbox.hpp"

#include "transfer/initiator/endpoint_order.hpp"
#include "transfer/initiator/link.hpp"

namespace farpoint::detail {

using Stage = Operation::Stage;

void Outbox::push(Operation& operation) { box_of(operation).queue.push(operation); }

void Outbox::grant(std::array<std::int64_t, mail_kinds> limits) {
  for (std::size_t kind = 0; kind < mail_kinds; ++kind)
    boxes_[kind].limit = std::max(boxes_[kind].limit, limits[kind]);
}

Operation* Outbox::next() const {
  for (const Box& box : boxes_) {
    if (!box.queue.empty() && (box.queue.front().mail_begun || box.sent < box.limit))
      return &box.queue.front();
  }
  return nullptr;
}

bool Outbox::write(Operation& operation, FrameWriter& frame) {
  if (frame.room() < sizeof(Record) + sizeof(Control)) return false;
  const bool is_message = operation.kind == Operation::Kind::send;
  const Bytes whole = is_message ? operation.message : bytes_of_text(*operation.notification);
  bool last = true;
  if (operation.is_long_message()) {
    operation.message_id = ++last_id_;
    announced_[last_id_] = &operation;
    frame.add({RecordKind::announce, 0, operation.tag, sizeof(Control)},
              bytes_of(Control{last_id_, whole.size()}));
  } else {
    const Bytes part = whole.subspan(
        operation.mailed, std::min(whole.size() - operation.mailed, frame.room() - sizeof(Record)));
    operation.mailed += part.size();
    last = operation.mailed == whole.size();
    const RecordKind ending = is_message ? RecordKind::message : RecordKind::notification;
    const RecordKind middle = is_message ? RecordKind::message_part : RecordKind::notification_part;
    frame.add({last ? ending : middle, 0, operation.tag, part.size()}, part);
  }
  Box& box = box_of(operation);
  if (!std::exchange(operation.mail_begun, true))
    box.sent += mail_cost(operation.is_long_message() ? 0 : whole.size());
  box.queue.progressed = link_.reactor().now();
  if (last) Queue::leave(operation);
  return true;
}

void Outbox::pull(std::uint64_t id, std::uint32_t handle) {
  const auto found = announced_.find(id);
  if (found == announced_.end()) return;
  Operation& operation = *found->second;
  operation.pulled_into = handle;
  // In another stage it is reviewed when what is under way has been acknowledged.
  if (operation.stage == Stage::announced) link_.review(operation);
}

bool Outbox::resume(Operation& operation) {
  if (operation.stage == Stage::moving && !operation.refused) return false;
  operation.refused = false;
  operation.stage = Stage::announced;
  operation.progressed = link_.reactor().now();
  if (operation.pulled_into == 0) return true;
  // From here on it is a carried put like any other.
  auto buffer = std::make_shared<Import>();
  buffer->handle = std::exchange(operation.pulled_into, 0);
  operation.set_block(
      {const_cast<std::byte*>(operation.message.data()), 0, operation.message.size()},
      std::move(buffer));
  operation.stage = Stage::moving;
  link_.dispatch(operation);
  return true;
}

void Outbox::forget(const Operation& operation) {
  if (operation.message_id == 0) return;
  announced_.erase(operation.message_id);
  if (operation.state.error && !link_.failure()) {
    link_.lanes().control().channel->control(FrameType::retract, {.id = operation.message_id});
  }
}

}  // namespace farpoint::detail
