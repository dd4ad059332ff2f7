// The owner's half of the carried path, and the notifications and messages in the same frames.

#include "farpoint/transfer/limits.hpp"

#include "transfer/memory/segment_access.hpp"
#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {
namespace {

constexpr errc accepted{};

void require(bool well_formed) {
  if (!well_formed)
    throw Error(errc::incompatible_peer, "a work frame is malformed or out of order");
}

errc check(const Export* segment, std::uint64_t offset, std::size_t length, Access needed) {
  if (segment == nullptr || segment->withdrawn) return errc::withdrawn;
  if (!within(offset, length, segment->info.length)) return errc::out_of_bounds;
  if (needed == Access::read_write && segment->info.access == Access::read_only)
    return errc::read_only;
  return segment->on_device ? errc::unsupported : accepted;
}

/// The segment that the last put or get of this frame was allowed to access. Further blocks of the
/// same batch need only their bounds checked.
struct CheckedAccess {
  bool covers(const Record& record) const {
    return record.kind() == kind && record.handle == handle && bytes != nullptr &&
           within(record.offset, record.length(), length);
  }

  RecordKind kind{};
  std::uint32_t handle = 0;
  std::byte* bytes = nullptr;
  std::uint64_t length = 0;
};

}  // namespace

void IncomingLink::work(Lane& lane, const Frame& frame) {
  require(frame.header.sequence == lane.sequence + 1);
  if (!lane.meter) lane.meter = target_.node.meters.find(lane.labels);
  if (reply_zero_copy(lane, frame)) return;
  FrameWriter reply(*lane.channel);
  FrameReader reader(frame);
  CheckedAccess checked;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  std::uint32_t index = 0;
  for (; reader.next(); ++index) {
    const Record record = reader.record();
    if (record.kind() == RecordKind::get) {
      sent += record.length();
    } else if (record.kind() != RecordKind::atomic && record.kind() != RecordKind::announce) {
      received += record.length();
    }
    if (checked.covers(record) && record.kind() == RecordKind::put) {
      write_segment(checked.bytes + record.offset, reader.data().data(), record.length());
    } else if (checked.covers(record) && reply.room() >= sizeof(Record) + record.length()) {
      read_segment(reply.add({RecordKind::data, 0, index, record.length()}, record.length()),
                   checked.bytes + record.offset, record.length());
    } else if (record.kind() >= RecordKind::notification) {
      control_ = lane.channel.get();
      deliver(record, reader.data());
    } else if (const errc refusal = access(record, reader.data(), index, reply);
               refusal != accepted) {
      require(reply.room() >= sizeof(Record));
      reply.add({RecordKind::refusal, static_cast<std::uint32_t>(refusal), index, 0}, 0);
      if (record.kind() == RecordKind::get) sent -= record.length();
      count_error(*lane.meter, Error(refusal, make_error_code(refusal).message()));
    } else if (const Export* const segment = segment_of(record.handle);
               segment != nullptr && record.kind() != RecordKind::atomic) {
      checked = {record.kind(), record.handle, segment->bytes, segment->info.length};
    }
  }
  require(!reader.damaged());
  ++lane.sequence;
  lane.meter->operations += index;
  lane.meter->bytes_sent += sent;
  lane.meter->bytes_received += received;
  // One empty reply acknowledges all the frames that arrived together.
  lane.owes_reply = reply.empty();
  if (!reply.empty()) reply.send(lane.channel->header(FrameType::reply, lane.sequence));
  loop_.schedule(*this);
}

/// If the frame holds only long, valid gets, replies from the segments' memory and returns true.
bool IncomingLink::reply_zero_copy(Lane& lane, const Frame& frame) {
  const Channel::Limits& limits = lane.channel->limits();
  if (frame.body.empty() || frame.body.size() > max_zero_copy_records * sizeof(Record))
    return false;
  std::array<ZeroCopyRecord, max_zero_copy_records> records;
  std::uint32_t count = 0;
  std::size_t bytes = 0;
  for (Bytes rest = frame.body; !rest.empty(); ++count) {
    const auto record = take<Record>(rest);
    if (!record || record->kind() != RecordKind::get || record->length() < limits.zero_copy)
      return false;
    const std::size_t length = record->length();
    const Export* const segment = segment_of(record->handle);
    if (check(segment, record->offset, length, Access::read_only) != accepted) return false;
    records[count] = {{RecordKind::data, 0, count, length},
                      {segment->bytes + record->offset, length}};
    bytes += length;
  }
  if (bytes + frame.body.size() > limits.frame) return false;
  lane.owes_reply = false;
  lane.meter->operations += count;
  lane.meter->bytes_sent += bytes;
  lane.channel->send_zero_copy(lane.channel->header(FrameType::reply, ++lane.sequence),
                               std::span(records).first(count));
  return true;
}

Export* IncomingLink::segment_of(std::uint32_t handle) {
  if (handle != recent_handle_ || handle == 0) {
    const auto found = segments_.find(handle);
    if (found == segments_.end()) return nullptr;
    recent_handle_ = handle;
    recent_ = found->second.get();
  }
  return recent_;
}

errc IncomingLink::access(const Record& record, Bytes data, std::uint32_t index,
                          FrameWriter& reply) {
  const Export* const segment = segment_of(record.handle);
  const auto answer = [&](std::size_t length) {
    require(reply.room() >= sizeof(Record) + length);
    return reply.add({RecordKind::data, 0, index, length}, length);
  };

  if (record.kind() == RecordKind::put) {
    if (const auto pull = segment == nullptr ? pulls_.find(record.handle) : pulls_.end();
        pull != pulls_.end()) {
      return fill(pull->second, record, data);
    }
    const errc refusal = check(segment, record.offset, data.size(), Access::read_write);
    if (refusal == accepted)
      write_segment(segment->bytes + record.offset, data.data(), data.size());
    return refusal;
  }
  if (record.kind() == RecordKind::get) {
    const errc refusal = check(segment, record.offset, record.length(), Access::read_only);
    if (refusal == accepted)
      read_segment(answer(record.length()), segment->bytes + record.offset, record.length());
    return refusal;
  }
  const auto operands = take<Operands>(data);
  require(record.kind() == RecordKind::atomic && operands &&
          (operands->width == 4 || operands->width == 8) && operands->op <= AtomicOp::compare_swap);
  if (const errc refusal = check(segment, record.offset, operands->width, Access::read_write);
      refusal != accepted)
    return refusal;
  if ((segment->info.address + record.offset) % operands->width != 0) return errc::misaligned;
  if (segment->info.atomics != AtomicAgent::cpu) return errc::unsupported;
  std::byte* const place = answer(sizeof(std::uint64_t));
  const std::uint64_t previous = apply_atomic(segment->bytes + record.offset, *operands);
  std::memcpy(place, &previous, sizeof previous);
  return accepted;
}

errc IncomingLink::fill(Pull& pull, const Record& record, Bytes data) {
  const std::span<std::byte> room = pull.receive->room();
  require(within(record.offset, data.size(), room.size()));
  std::ranges::copy(data, room.subspan(record.offset).begin());
  pull.arrived += data.size();
  pull.progressed = loop_.now();
  if (pull.arrived >= room.size()) pulls_.extract(record.handle).mapped().receive->filled();
  return accepted;
}

void IncomingLink::deliver(const Record& record, Bytes data) {
  const RecordKind type = record.kind();
  require(type <= RecordKind::announce);
  const MessageClass kind =
      type == RecordKind::notification || type == RecordKind::notification_part ? notifications
                                                                                : messages;
  Credit& credit = credit_[kind];
  InboxEntry entry;
  if (type == RecordKind::announce) {
    const auto fields = take<Control>(data);
    require(fields && fields->id != 0);
    entry.id = fields->id;
    entry.size = fields->value;
    entry.link = std::shared_ptr<MessageSource>(shared_from_this(), this);
  } else {
    require(credit.parts.size() + data.size() <=
            (kind == notifications ? limits::notification_size : eager_message_size));
    credit.parts += text_of(data);
    if (type == RecordKind::notification_part || type == RecordKind::message_part) return;
    entry.payload = std::exchange(credit.parts, {});
    entry.size = entry.payload.size();
  }
  require(credit.received < credit.granted);
  credit.received += inbox_cost(entry.payload.size());
  entry.usage = usage_;
  entry.tag = record.offset;
  target_.inbox.deliver(kind, std::move(entry));
}

}  // namespace farpoint::detail
