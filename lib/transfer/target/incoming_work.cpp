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

[[gnu::always_inline]] inline void answer_get(const Record& get, const std::byte* from,
                                              std::uint32_t index, FrameWriter& reply) {
  const std::size_t length = get.length();
  const Record answer(RecordKind::data, 0, index, length);
  if (get.detached()) {
    require(reply.room() >= sizeof(Record) && reply.payload_room() >= length);
    reply.add(answer.detach(), Bytes(from, length));
  } else {
    require(reply.room() >= sizeof(Record) + length);
    read_segment(reply.add(answer, length), from, length);
  }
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

// `work` checks each record again once the payload is in. Nothing that is refused here can be
// accepted there, since a handle never becomes valid again.
void IncomingLink::locate_payload(const Frame& frame, Pieces& pieces) {
  for (FrameReader reader(frame); reader.next();) {
    const Record record = reader.record();
    if (!record.detached() || record.kind() != RecordKind::put) continue;
    const Export* const segment = segment_of(record.handle);
    const auto pull = segment == nullptr ? pulls_.find(record.handle) : pulls_.end();
    std::byte* place = nullptr;
    if (check(segment, record.offset, record.length(), Access::read_write) == accepted) {
      place = segment->bytes + record.offset;
    } else if (pull != pulls_.end() &&
               within(record.offset, record.length(), pull->second.room.size())) {
      place = pull->second.room.data() + record.offset;
    }
    add_piece(pieces, place, record.length());
  }
}

void IncomingLink::work(Lane& lane, const Frame& frame) {
  require(frame.header.sequence == lane.sequence + 1);
  if (!lane.meter) lane.meter = target_.node.meters.find(lane.labels);
  lane.used = true;
  FrameWriter reply(*lane.channel);
  FrameReader reader(frame);
  CheckedAccess checked;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  std::uint32_t index = 0;
  std::uint32_t refused_before = 0;  // One past the last record that was refused.
  for (; reader.next(); ++index) {
    const Record record = reader.record();
    if (record.kind() == RecordKind::get) {
      sent += record.length();
    } else if (record.kind() != RecordKind::atomic && record.kind() != RecordKind::announce) {
      received += record.length();
    }
    if (checked.covers(record) && record.kind() == RecordKind::put) {
      write_segment(checked.bytes + record.offset, reader.data().data(), reader.data().size());
    } else if (checked.covers(record)) {
      if (const auto ahead = reader.peek(prefetch_distance); ahead && checked.covers(*ahead))
        prefetch_block(checked.bytes + ahead->offset, ahead->length());
      answer_get(record, checked.bytes + record.offset, index, reply);
    } else if (record.kind() >= RecordKind::notification) {
      require(!record.detached());
      deliver(record, reader.data(), record.handle == 0 || refused_before < record.handle);
      lane.channel->connection().expect_answer();
    } else if (const errc refusal = access(record, reader.data(), index, reply);
               refusal != accepted) {
      require(reply.room() >= sizeof(Record));
      reply.add({RecordKind::refusal, static_cast<std::uint32_t>(refusal), index, 0}, 0);
      refused_before = index + 1;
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
  lane.owes_reply = reply.empty() && (lane.owes_reply || frame.header.type == FrameType::work);
  if (!reply.empty()) reply.send(FrameType::reply, lane.sequence);
  loop_.schedule(*this);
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
  if (record.kind() == RecordKind::put) {
    if (const auto pull = segment == nullptr ? pulls_.find(record.handle) : pulls_.end();
        pull != pulls_.end()) {
      return fill(pull->second, record, data);
    }
    const errc refusal = check(segment, record.offset, record.length(), Access::read_write);
    if (refusal == accepted)
      write_segment(segment->bytes + record.offset, data.data(), data.size());
    return refusal;
  }
  if (record.kind() == RecordKind::get) {
    const errc refusal = check(segment, record.offset, record.length(), Access::read_only);
    if (refusal == accepted) answer_get(record, segment->bytes + record.offset, index, reply);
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
  require(reply.room() >= sizeof(Record) + sizeof(std::uint64_t));
  const std::uint64_t previous = apply_atomic(segment->bytes + record.offset, *operands);
  reply.add({RecordKind::data, 0, index, sizeof previous}, bytes_of(previous));
  return accepted;
}

errc IncomingLink::fill(Pull& pull, const Record& record, Bytes data) {
  const std::span<std::byte> room = pull.room;
  require(within(record.offset, record.length(), room.size()));
  std::ranges::copy(data, room.subspan(record.offset).begin());
  pull.arrived += record.length();
  pull.progressed = loop_.now();
  if (pull.arrived >= room.size()) take_pull(record.handle)->filled();
  return accepted;
}

/// An entry that is not `vouched` for uses up its credit, and is dropped.
void IncomingLink::deliver(const Record& record, Bytes data, bool vouched) {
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
  if (vouched) target_.inbox.deliver(kind, std::move(entry));
}

}  // namespace farpoint::detail
