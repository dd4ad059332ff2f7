#include "transfer/initiator/carried_path.hpp"

namespace farpoint::detail {
namespace {

bool window_open(const Lane& lane) { return lane.window_used < lane.channel->limits().window; }

Error malformed_reply() { return {errc::incompatible_peer, "it sent a malformed reply"}; }

/// Fills one work frame, and makes sure that the reply will fit in one frame too.
///
/// A frame that starts with a long block takes only more long blocks, all puts or all gets, so that
/// either side can send their data without a copy. In any other frame the data is copied.
class Packer {
 public:
  Packer(Channel& channel, SentFrame& sent)
      : channel_(channel), limits_(channel.limits()), sent_(sent), frame_(channel) {}

  bool empty() const { return records_ == 0; }

  void add_messages(Outbox& outbox, Deadline now) {
    while (Operation* const operation = outbox.next()) {
      const std::optional<std::size_t> written = outbox.write(*operation, frame_, now);
      if (!written) return;
      sent_.sent += *written;
      sent_.hold(*operation, ++records_);
    }
  }

  /// Adds blocks of the operation's current run. Returns false when the frame is full.
  bool add_run(Operation& operation) {
    const std::uint32_t before = records_;
    const RecordKind kind =
        operation.direction() == Direction::get ? RecordKind::get : RecordKind::put;
    const bool room_left = operation.kind() == Operation::Kind::atomic
                               ? add_atomic(operation)
                               : add_blocks(operation.cursor(), kind);
    if (records_ != before) sent_.hold(operation, records_);
    return room_left;
  }

  void send() {
    const FrameHeader header = channel_.header(FrameType::work, sent_.sequence);
    // The least cost bounds the number of short frames in a window.
    sent_.cost = std::max({std::size_t{1024}, frame_.size() + zero_copy_size_, reply_size_});
    if (zero_copy_ == RecordKind::put) {
      channel_.send_zero_copy(header, std::span(zero_copy_records_).first(records_));
    } else {
      frame_.send(header);
    }
  }

 private:
  bool add_blocks(Cursor& cursor, RecordKind kind);
  bool add_whole_blocks(Cursor& cursor, RecordKind kind);
  std::uint64_t add_piece(const Import& import, const Block& rest, RecordKind kind);
  bool add_atomic(Operation& operation);
  void expect(std::byte* into, std::size_t size) {
    sent_.reads.push_back({into, static_cast<std::uint32_t>(size), records_++});
    reply_size_ += sizeof(Record) + size;
  }
  std::size_t room() const { return frame_.room() - zero_copy_size_; }
  std::size_t reply_room() const { return limits_.frame - reply_size_; }

  Channel& channel_;
  const Channel::Limits limits_;
  SentFrame& sent_;
  FrameWriter frame_;
  std::uint32_t records_ = 0;
  std::size_t reply_size_ = 0;  // Any record may be answered by a refusal, which is a record too.
  std::optional<RecordKind> zero_copy_;
  std::array<ZeroCopyRecord, max_zero_copy_records> zero_copy_records_;
  std::size_t zero_copy_size_ = 0;
};

bool Packer::add_blocks(Cursor& cursor, RecordKind kind) {
  const Import& import = *cursor.run().import;
  if (empty() && cursor.rest().length >= limits_.zero_copy) zero_copy_ = kind;
  for (;;) {
    if (!zero_copy_ && !add_whole_blocks(cursor, kind)) return true;
    const Block rest = cursor.rest();
    const bool belongs = zero_copy_ ? zero_copy_ == kind && rest.length >= limits_.zero_copy &&
                                          records_ < max_zero_copy_records
                                    : rest.length < limits_.always_zero_copy;
    const std::uint64_t size = belongs ? add_piece(import, rest, kind) : 0;
    if (size == 0) return false;
    const bool more = cursor.advance(size);
    if (size != rest.length) return false;
    if (!more) return true;
  }
}

/// Adds the blocks that fit whole. This is the hot loop of a batch of short blocks. Returns false
/// when it has reached the end of the run.
bool Packer::add_whole_blocks(Cursor& cursor, RecordKind kind) {
  std::span<const Block> blocks = cursor.whole_blocks();
  // A block's record is in both the frame and the reply, and its data is in one of them.
  const std::size_t limit = std::min(room(), reply_room());
  std::size_t count = 0;
  std::size_t size = 0;
  for (const Block& block : blocks) {
    if (block.length >= limits_.always_zero_copy || size + sizeof(Record) + block.length > limit)
      break;
    size += sizeof(Record) + block.length;
    ++count;
  }
  if (count == 0) return true;
  blocks = blocks.first(count);
  const std::uint32_t handle = cursor.run().import->handle;
  const std::size_t heads = count * sizeof(Record);
  if (kind == RecordKind::put) {
    std::byte* place = frame_.extend(size);
    for (const Block block : blocks) {
      place = place_record(place, {RecordKind::put, handle, block.offset, block.length});
      std::memcpy(std::exchange(place, place + block.length), block.local, block.length);
    }
    reply_size_ += heads;
    sent_.sent += size - heads;
  } else {
    std::byte* place = frame_.extend(heads);
    sent_.reads.resize(sent_.reads.size() + count);
    auto read = std::span(sent_.reads).last(count).begin();
    for (std::uint32_t record = records_; const Block block : blocks) {
      place = place_record(place, {RecordKind::get, handle, block.offset, block.length});
      *read++ = {block.local, static_cast<std::uint32_t>(block.length), record++};
    }
    reply_size_ += size;
    sent_.received += size - heads;
  }
  records_ += count;
  return cursor.skip(count);
}

/// Adds as much of `rest` as fits, and returns how much that was.
std::uint64_t Packer::add_piece(const Import& import, const Block& rest, RecordKind kind) {
  if (std::min(room(), reply_room()) < sizeof(Record)) return 0;
  const std::uint64_t space = (kind == RecordKind::put ? room() : reply_room()) - sizeof(Record);
  // Cut at a round size, so that a long block needs no extra frame for a small remainder.
  const std::uint64_t longest = std::bit_floor(limits_.frame);
  // Little room is left, so leave the block for the next frame rather than cut it.
  if (rest.length > space && !empty() && space < longest / 4) return 0;
  const std::uint64_t size =
      piece_size(import.segment.address + rest.offset, rest.length, std::min(space, longest));
  if (size == 0) return 0;

  const Record record(kind, import.handle, rest.offset, size);
  if (kind == RecordKind::get) {
    frame_.add(record, 0);
    expect(rest.local, size);
    sent_.received += size;
    return size;
  }
  if (zero_copy_) {
    zero_copy_records_[records_] = {record, {rest.local, size}};
    zero_copy_size_ += sizeof(Record) + size;
  } else {
    frame_.add(record, {rest.local, size});
  }
  ++records_;
  reply_size_ += sizeof(Record);
  sent_.sent += size;
  return size;
}

bool Packer::add_atomic(Operation& operation) {
  if (zero_copy_ || room() < sizeof(Record) + sizeof(Operands) ||
      reply_room() < sizeof(Record) + sizeof(std::uint64_t)) {
    return false;
  }
  Cursor& cursor = operation.cursor();
  const Block word = cursor.rest();
  frame_.add({RecordKind::atomic, cursor.run().import->handle, word.offset, sizeof(Operands)},
             bytes_of(operation.operands()));
  expect(reinterpret_cast<std::byte*>(&operation.fetched()), sizeof(std::uint64_t));
  cursor.advance(word.length);
  return true;
}

}  // namespace

void CarriedPath::send() {
  while (!link_.failure()) {
    Lane& control = lanes_.control();
    Lane* const lane = window_open(control) && outbox_.next() != nullptr
                           ? &control
                           : queue_.next_lane(window_open);
    if (lane == nullptr) return;
    send_frame(*lane);
  }
}

void CarriedPath::send_frame(Lane& lane) {
  auto sent = pool_.take();
  sent->serial = lanes_.next_serial();
  sent->meter = &meters_.of(lane, Path::carried,
                            queue_.empty() ? nullptr : queue_.front().cursor().run().import.get());
  Packer packer(*lane.channel, *sent);
  if (&lane == &lanes_.control()) packer.add_messages(outbox_, link_.now());
  while (Operation* const operation = queue_.next_for(lane)) {
    const Cursor& cursor = operation->cursor();
    const Run* const run = &cursor.run();
    const bool room_left = packer.add_run(*operation);
    // A long transfer goes to the back of the queue, so that it does not hold up short ones.
    if (cursor.at_end() || &cursor.run() != run ||
        (operation->held() && operation->bytes() > lane.channel->limits().window))
      events_.dispatch(*operation);
    if (!room_left) break;
  }
  if (packer.empty()) return;
  lane.start_waiting(link_.now());
  sent->sequence = ++lane.sequence;
  packer.send();
  lane.window_used += sent->cost;
  lane.frames.push_back(std::move(sent));
}

void CarriedPath::receive(Lane& lane, const Frame& frame) {
  const std::uint32_t earlier =
      lane.frames.empty() ? 0 : frame.header.sequence - lane.frames.front()->sequence;
  if (earlier >= lane.frames.size()) throw malformed_reply();
  SentFrame& answered = *lane.frames[earlier];
  auto read = answered.reads.begin();
  FrameReader reader(frame);
  while (reader.next()) {
    const Record record = reader.record();
    const bool is_next_read = read != answered.reads.end() && read->record == record.offset;
    if (record.kind() == RecordKind::refusal) {
      const auto kind = refused(answered, record.offset, static_cast<errc>(record.handle)).kind();
      if (is_next_read && kind == Operation::Kind::get) answered.received -= read->length;
    } else if (record.kind() == RecordKind::data && is_next_read &&
               read->length == reader.data().size()) {
      std::memcpy(read->into, reader.data().data(), read->length);
    } else {
      throw malformed_reply();
    }
    if (is_next_read) ++read;
  }
  if (reader.damaged() || read != answered.reads.end()) throw malformed_reply();
  for (std::uint32_t i = 0; i <= earlier; ++i) {
    // Only a frame that asked for no data can be acknowledged by the reply to a later one.
    if (i != earlier && !lane.frames.front()->reads.empty()) throw malformed_reply();
    auto sent = std::move(lane.frames.front());
    lane.frames.pop_front();
    lane.window_used -= sent->cost;
    events_.release(*sent);
    pool_.give_back(std::move(sent));
  }
}

const Operation& CarriedPath::refused(const SentFrame& frame, std::uint64_t record, errc code) {
  const auto part = std::ranges::upper_bound(frame.parts, record, {}, &InFlight::Part::end);
  if (part == frame.parts.end() || code == errc{}) throw malformed_reply();
  Operation& operation = *part->operation;
  // An owner refuses only accesses to memory, never what was sent against its credit.
  if (operation.stage() == Operation::Stage::sending) throw malformed_reply();
  if (operation.is_long_message()) {
    // Its receive was dropped, so the message waits for another.
    operation.leave_queue();
    if (operation.moves_blocks()) operation.enter(Operation::Stage::awaiting_receive);
  } else if (!operation.error()) {
    events_.abort(operation, make_error(code, "{} refused an access to its segment: {}",
                                        link_.name(), make_error_code(code).message()));
  }
  return operation;
}

}  // namespace farpoint::detail
