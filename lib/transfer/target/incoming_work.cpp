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

[[gnu::always_inline]] inline void answer_get(const Record& get, const std::byte* from,
                                              std::uint32_t index, FrameWriter& reply) {
  const std::size_t length = get.length();
  const Record answer(RecordKind::data, 0, index, length);
  if (get.detached()) {
    require(reply.room() >= sizeof(Record) && reply.payload_room() >= length);
    reply.add(answer.detach(), Bytes(from, length));
  } else {
    require(reply.room() >= sizeof(Record) + length);
    if (reply.streams(length)) return reply.add(answer, Bytes(from, length));
    read_segment(reply.add(answer, length), from, length);
  }
}

/// Answers the reader's get and all its repeats with one record, and leaves it at the last of them.
void answer_repeated_get(FrameReader& reader, const std::byte* region, std::uint32_t index,
                         FrameWriter& reply) {
  const Record get = reader.record();
  const std::size_t length = get.length();
  const std::uint32_t count = reader.repeats() + 1;
  const std::size_t in_body = get.detached() ? 0 : count * length;
  require(reply.room() >= 2 * sizeof(Record) + in_body &&
          reply.payload_room() >= count * length - in_body);
  const Record answer(RecordKind::data, 0, index, length);
  reply.add({RecordKind::repeat, count, 1, 0}, 0);
  std::byte* const place = reply.add(get.detached() ? answer.detach() : answer, in_body);
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::byte* const from = region + get.offset + i * reader.pitch();
    if (get.detached()) {
      reply.attach({from, length});
    } else {
      if (i + prefetch_distance < count)
        prefetch_block(from + prefetch_distance * reader.pitch(), length);
      read_segment(place + i * length, from, length);
    }
  }
  while (reader.repeats() != 0) reader.next();
}

errc answer_get_of_file(const Record& get, const ExportedRegion& region, std::uint32_t index,
                        FrameWriter& reply, FileAccess& files) {
  const std::size_t length = get.length();
  require(get.detached() ? reply.room() >= sizeof(Record) && reply.payload_room() >= length
                         : reply.room() >= sizeof(Record) + length);
  // A socket that sent from the file would fail as a whole if a page did.
  // NOLINTNEXTLINE(*-avoid-c-arrays): left uninitialised
  std::shared_ptr<std::byte[]> copy = std::make_unique_for_overwrite<std::byte[]>(length);
  const errc refusal = files.attempt(region.segment->file, get.offset + length, [&] {
    read_segment(copy.get(), region.bytes + get.offset, length);
  });
  if (refusal != accepted) return refusal;
  const Record answer(RecordKind::data, 0, index, length);
  reply.add(get.detached() ? answer.detach() : answer, Bytes(copy.get(), length));
  if (get.detached()) reply.keep_until_sent(std::move(copy));
  return accepted;
}

/// Calls `touch`, which accesses the segment up to the offset `end`.
template <class Touch>
errc touch_segment(const Export& segment, std::uint64_t end, FileAccess& files, Touch touch) {
  if (segment.file) return files.attempt(segment.file, end, touch);
  touch();
  return accepted;
}

/// The region that the last put or get of this frame was allowed to access. Further blocks of the
/// same batch need only their bounds checked.
struct CheckedAccess {
  bool covers(const Record& record) const {
    return record.kind() == kind && record.handle == handle && bytes != nullptr &&
           within(record.offset, record.length(), length);
  }
  /// Whether the repeats of a record that it covers lie within the region too.
  bool covers_repeats(const FrameReader& reader) const {
    const std::uint64_t beyond = length - reader.record().offset - reader.record().length();
    return reader.repeats() != 0 && reader.pitch() <= beyond / reader.repeats();
  }

  RecordKind kind{};
  std::uint32_t handle = 0;
  std::byte* bytes = nullptr;
  std::uint64_t length = 0;
};

}  // namespace

errc IncomingLink::Staged::check(const ExportedRegion* region, std::uint64_t offset,
                                 std::size_t length, Access needed) const {
  if (grant_refusal != accepted) return grant_refusal;
  if (region == nullptr || region->segment->withdrawn || (grant && grant->revoked))
    return errc::withdrawn;
  if (grant && grant->segment != region->segment) return errc::invalid_argument;
  if (!within(offset, length, region->length)) return errc::out_of_bounds;
  if (needed == Access::read_write && region->segment->info.access == Access::read_only)
    return errc::read_only;
  return accepted;
}

// `work` checks each record again once the payload is in. Nothing that is refused here can be
// accepted there, since neither a handle nor a grant becomes valid again.
void IncomingLink::locate_payload(Lane& lane, const Frame& frame, Pieces& pieces) {
  Staged& staged = lane.arriving = {};
  if (const std::uint64_t grant = grant_of(frame)) look_up_grant(grant, staged);
  if (has_gpu_segments_) stage_device_blocks(frame, staged);
  std::size_t located = 0;
  std::uint32_t index = 0;
  for (FrameReader reader(frame); reader.next(); ++index) {
    const Record record = reader.record();
    if (!record.detached() || record.kind() != RecordKind::put) continue;
    const ExportedRegion* const region = region_of(record.handle);
    const auto pull = region == nullptr ? pulls_.find(record.handle) : pulls_.end();
    std::byte* place = nullptr;
    // A malformed frame must not make this allocate more than its payload.
    if ((located += record.length()) <= frame.payload && region != nullptr &&
        region->segment->info.file) {
      staged.file_blocks[index].resize(record.length());
      place = staged.file_blocks[index].data();
    } else if (region != nullptr && region->on_device) {
      place = staged.device_block(index);
    } else if (staged.check(region, record.offset, record.length(), Access::read_write) ==
               accepted) {
      place = region->bytes + record.offset;
    } else if (pull != pulls_.end() &&
               within(record.offset, record.length(), pull->second.room.size())) {
      place = pull->second.room.data() + record.offset;
    }
    add_piece(pieces, place, record.length());
  }
}

void IncomingLink::work(Lane& lane, const Frame& frame, const Staged& staged) {
  require(frame.header.sequence == lane.sequence + 1);
  if (!lane.meter) lane.meter = target_.node.meters.find(lane.labels);
  lane.used = true;
  if (staged.buffer) note_staging(*lane.meter);
  FrameWriter reply(*lane.channel);
  FrameReader reader(frame);
  CheckedAccess checked;
  FileAccess files;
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
    } else if (checked.covers(record) && checked.covers_repeats(reader) &&
               !reply.streams(record.length())) {
      const std::uint32_t repeats = reader.repeats();
      answer_repeated_get(reader, checked.bytes, index, reply);
      index += repeats;
      sent += repeats * record.length();
    } else if (checked.covers(record)) {
      if (const auto ahead = reader.peek(prefetch_distance); ahead && checked.covers(*ahead))
        prefetch_block(checked.bytes + ahead->offset, ahead->length());
      answer_get(record, checked.bytes + record.offset, index, reply);
    } else if (record.kind() >= RecordKind::notification) {
      require(!record.detached());
      deliver(record, reader.data(), record.handle == 0 || refused_before < record.handle);
      lane.channel->connection().expect_answer();
    } else if (const errc refusal = access(record, reader.data(), index, reply, files, staged);
               refusal != accepted) {
      require(reply.room() >= sizeof(Record));
      reply.add({RecordKind::refusal, static_cast<std::uint32_t>(refusal), index, 0}, 0);
      refused_before = index + 1;
      if (record.kind() == RecordKind::get) sent -= record.length();
      if (refusal != errc::withdrawn || grant_of(frame) == 0)
        count_error(*lane.meter, Error(refusal, make_error_code(refusal).message()));
    } else if (const ExportedRegion* const region = region_of(record.handle);
               region != nullptr && !region->segment->file && !region->on_device &&
               record.kind() != RecordKind::atomic) {
      checked = {record.kind(), record.handle, region->bytes, region->length};
    }
  }
  require(!reader.damaged());
  ++lane.sequence;
  lane.meter->operations += index;
  lane.meter->bytes_sent += sent;
  lane.meter->bytes_received += received;
  // One empty reply acknowledges all the frames that arrived together.
  lane.owes_reply = reply.empty() && (lane.owes_reply || frame.header.type == FrameType::work);
  if (staged.grant && reply.payload_room() != lane.channel->limits().payload) {
    std::shared_ptr<void> token = staged.grant->sending.lock();
    if (!token) staged.grant->sending = token = std::make_shared<bool>();
    reply.keep_until_sent(std::move(token));
  }
  if (!reply.empty()) reply.send(FrameType::reply, lane.sequence);
  lane.channel->connection().answer_goes_first() ? loop_.postpone(*this) : loop_.schedule(*this);
}

const ExportedRegion* IncomingLink::region_of(std::uint32_t handle) {
  if (handle == recent_handle_ && handle != 0) return &recent_;
  const auto after = segments_.upper_bound(handle);
  if (after == segments_.begin()) return nullptr;
  const auto& [first, opened] = *std::prev(after);
  if (handle - first >= opened.segment->regions->all.size()) return nullptr;
  const Region& region = *opened.segment->regions->all[handle - first];
  recent_handle_ = handle;
  recent_ = {opened.segment.get(), region.bytes().data(), region.bytes().size(), region.on_device(),
             region.gpu()};
  return &recent_;
}

errc IncomingLink::access(const Record& record, Bytes data, std::uint32_t index, FrameWriter& reply,
                          FileAccess& files, const Staged& staged) {
  const ExportedRegion* const region = region_of(record.handle);
  // The GPU has made this frame's copies already.
  const auto device_outcome = [&] {
    return staged.device_block(index) == nullptr ? errc::unsupported
           : staged.failed                       ? errc::io_error
                                                 : accepted;
  };
  if (record.kind() == RecordKind::put) {
    if (const auto pull = region == nullptr ? pulls_.find(record.handle) : pulls_.end();
        pull != pulls_.end()) {
      return fill(pull->second, record, data);
    }
    const errc refusal = staged.check(region, record.offset, record.length(), Access::read_write);
    if (refusal != accepted) return refusal;
    if (region->on_device) return device_outcome();
    if (const auto block = staged.file_blocks.find(index); block != staged.file_blocks.end())
      data = block->second;
    return touch_segment(*region->segment, record.offset + record.length(), files, [&] {
      write_segment(region->bytes + record.offset, data.data(), data.size());
    });
  }
  if (record.kind() == RecordKind::get) {
    const errc refusal = staged.check(region, record.offset, record.length(), Access::read_only);
    if (refusal != accepted) return refusal;
    if (region->segment->file) return answer_get_of_file(record, *region, index, reply, files);
    if (!region->on_device) {
      answer_get(record, region->bytes + record.offset, index, reply);
    } else if (device_outcome() == accepted) {
      answer_get(record, staged.device_block(index), index, reply);
      if (record.detached()) reply.keep_until_sent(staged.buffer);
    } else {
      return device_outcome();
    }
    return accepted;
  }
  const auto operands = take<Operands>(data);
  require(record.kind() == RecordKind::atomic && operands &&
          (operands->width == 4 || operands->width == 8) && operands->op <= AtomicOp::compare_swap);
  if (const errc refusal = staged.check(region, record.offset, operands->width, Access::read_write);
      refusal != accepted)
    return refusal;
  if (reinterpret_cast<std::uintptr_t>(region->bytes + record.offset) % operands->width != 0)
    return errc::misaligned;
  if (region->segment->info.atomics != AtomicAgent::cpu || region->on_device)
    return errc::unsupported;
  require(reply.room() >= sizeof(Record) + sizeof(std::uint64_t));
  std::uint64_t previous = 0;
  const errc refusal = touch_segment(*region->segment, record.offset + operands->width, files, [&] {
    previous = apply_atomic(region->bytes + record.offset, *operands);
  });
  if (refusal == accepted)
    reply.add({RecordKind::data, 0, index, sizeof previous}, bytes_of(previous));
  return refusal;
}

errc IncomingLink::fill(Pull& pull, const Record& record, Bytes data) {
  const std::span<std::byte> room = pull.room;
  require(within(record.offset, record.length(), room.size()));
  std::ranges::copy(data, room.subspan(record.offset).begin());
  pull.arrived += record.length();
  pulled_ = loop_.now();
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
    entry.link_id = id_;
  } else {
    require(credit.parts.size() + data.size() <=
            (kind == notifications ? limits::notification_size : eager_message_size));
    const bool last = type == RecordKind::notification || type == RecordKind::message;
    if (last && !credit.parts.empty()) entry.payload.swap(credit.parts);
    (last ? entry.payload : credit.parts) += text_of(data);
    if (!last) return;
    entry.size = entry.payload.size();
  }
  require(credit.received < credit.granted);
  credit.received += inbox_cost(entry.payload.size());
  entry.usage = usage_;
  entry.tag = record.offset;
  if (vouched) target_.inbox.deliver(kind, std::move(entry));
}

}  // namespace farpoint::detail
