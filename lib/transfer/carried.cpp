#include "transfer/carried.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/link.hpp"

namespace farpoint::detail {
namespace {

using Kind = Operation::Kind;

// Bounds the number of short frames in a window.
constexpr std::size_t least_frame_cost = 1024;

bool has_room(const Lane& lane) { return lane.frame_load < lane.channel->limits().window; }

Error malformed() { return {errc::incompatible_peer, "it sent a malformed reply"}; }

}  // namespace

/// Fills one frame, and sees to it that the reply will fit one too.
class CarriedPath::Packer {
 public:
  Packer(Channel& channel, Flight& flight) : channel_(channel), flight_(flight), frame_(channel) {}

  bool empty() const { return records_ == 0; }

  bool add_mail(Outbox& outbox, Operation& operation) {
    if (!outbox.write(operation, frame_)) return false;
    ++records_;
    share(operation);
    return true;
  }

  /// Adds from the operation's current run. False when the frame is full.
  bool add_run(Operation& operation) {
    const std::uint32_t before = records_;
    const bool room_left = operation.kind == Kind::atomic ? add_atomic(operation)
                           : operation.kind == Kind::get  ? add_gets(operation.cursor)
                                                          : add_puts(operation.cursor);
    if (records_ != before) share(operation);
    return room_left;
  }

  void send() {
    const FrameHeader header = channel_.header(FrameType::work, flight_.sequence);
    flight_.cost = std::max({least_frame_cost, frame_.size() + lent_.size(), reply_size_});
    if (lent_.empty()) {
      frame_.send(header);
    } else {
      channel_.lend(header, lent_record_, lent_);
    }
  }

 private:
  // Any record may be answered by a refusal, which is a record too.
  bool fits(std::size_t sent, std::size_t returned) const {
    return frame_.room() >= sizeof(Record) + sent &&
           reply_size_ + sizeof(Record) + returned <= channel_.limits().frame;
  }

  // A round number of bytes, so that a long block leaves no sliver for a frame of its own.
  std::uint64_t longest_piece() const { return std::bit_floor(channel_.limits().frame); }

  bool add_puts(Cursor& cursor) {
    const Import& import = *cursor.run().import;
    for (;;) {
      if (!fits(0, 0)) return false;
      const Block rest = cursor.rest();
      const bool lend = rest.length >= channel_.limits().lend;
      if (lend && !empty()) return false;
      const std::uint64_t size = cut(import, rest, frame_.room() - sizeof(Record));
      if (size == 0) return false;
      const Record record(RecordKind::put, import.handle, rest.offset, size);
      if (lend) {
        lent_record_ = record;
        lent_ = {rest.local, size};
      } else {
        std::memcpy(frame_.add(record, size), rest.local, size);
      }
      ++records_;
      reply_size_ += sizeof(Record);
      const bool more = cursor.advance(size);
      if (lend || size != rest.length) return false;
      if (!more) return true;
    }
  }

  bool add_gets(Cursor& cursor) {
    const Import& import = *cursor.run().import;
    for (;;) {
      if (!fits(0, 0)) return false;
      const Block rest = cursor.rest();
      // Alone in its frame, the owner can lend it.
      const bool alone = rest.length >= channel_.limits().lend;
      if (alone && !empty()) return false;
      const std::uint64_t size =
          cut(import, rest, channel_.limits().frame - reply_size_ - sizeof(Record));
      if (size == 0) return false;
      frame_.add({RecordKind::get, import.handle, rest.offset, size}, 0);
      expect(rest.local, size);
      const bool more = cursor.advance(size);
      if (alone || size != rest.length) return false;
      if (!more) return true;
    }
  }

  // A block that the next frame can take whole is left for that.
  std::uint64_t cut(const Import& import, const Block& rest, std::uint64_t room) const {
    if (rest.length > room && !empty() && room < longest_piece() / 4) return 0;
    return piece_size(import.segment.address + rest.offset, rest.length,
                      std::min(room, longest_piece()));
  }

  bool add_atomic(Operation& operation) {
    if (!fits(sizeof(Operands), sizeof operation.previous)) return false;
    const Block word = operation.cursor.rest();
    frame_.add(
        {RecordKind::atomic, operation.cursor.run().import->handle, word.offset, sizeof(Operands)},
        bytes_of(operation.operands));
    expect(reinterpret_cast<std::byte*>(&operation.previous), sizeof operation.previous);
    operation.cursor.advance(word.length);
    return true;
  }

  void expect(std::byte* into, std::size_t size) {
    flight_.reads.push_back({into, static_cast<std::uint32_t>(size), records_++});
    reply_size_ += sizeof(Record) + size;
  }

  void share(Operation& operation) {
    ++operation.holds;
    flight_.shares.push_back({&operation, records_});
  }

  Channel& channel_;
  Flight& flight_;
  FrameWriter frame_;
  std::uint32_t records_ = 0;
  std::size_t reply_size_ = 0;
  Record lent_record_;
  Bytes lent_;
};

void CarriedPath::pump() {
  while (!link_.failure()) {
    Lane* const lane = next_lane();
    if (lane == nullptr) return;
    send_frame(*lane);
  }
}

Lane* CarriedPath::next_lane() {
  Lane& control = link_.lanes().control();
  if (has_room(control) && outbox_.next() != nullptr) return &control;
  while (!queue.empty()) {
    const auto* const lanes = link_.lanes_for(queue.front(), Lanes::Use::frames);
    if (lanes == nullptr) continue;
    for (std::size_t i = 0; i < lanes->size(); ++i) {
      Lane* const lane = (*lanes)[++turn_ % lanes->size()];
      if (has_room(*lane)) return lane;
    }
    break;
  }
  return nullptr;
}

void CarriedPath::send_frame(Lane& lane) {
  auto flight = link_.new_flight();
  Packer packer(*lane.channel, *flight);
  if (&lane == &link_.lanes().control()) {
    Operation* mail = outbox_.next();
    while (mail != nullptr && packer.add_mail(outbox_, *mail)) mail = outbox_.next();
  }
  pack_transfers(packer, lane);
  if (packer.empty()) return;
  if (!lane.busy()) lane.heard = link_.reactor().now();
  flight->sequence = ++lane.sequence;
  packer.send();
  lane.frame_load += flight->cost;
  lane.frames.push_back(std::move(flight));
}

void CarriedPath::pack_transfers(Packer& packer, const Lane& lane) {
  for (bool room_left = true; room_left && !queue.empty();) {
    Operation& operation = queue.front();
    const auto* const lanes = link_.lanes_for(operation, Lanes::Use::frames);
    if (lanes == nullptr) continue;
    if (std::ranges::find(*lanes, &lane) == lanes->end()) return;
    const Run* const run = &operation.cursor.run();
    room_left = packer.add_run(operation);
    const bool run_over = operation.cursor.at_end() || &operation.cursor.run() != run;
    // A long transfer goes to the back, so that it does not hold up short ones.
    if (run_over || (operation.holds != 0 && operation.bytes > lane.channel->limits().window))
      link_.dispatch(operation);
  }
}

void CarriedPath::receive(Lane& lane, const Frame& frame) {
  const std::uint32_t earlier =
      lane.frames.empty() ? 0 : frame.header.sequence - lane.frames.front()->sequence;
  if (earlier >= lane.frames.size()) throw malformed();
  const Flight& answered = *lane.frames[earlier];
  auto read = answered.reads.begin();
  FrameReader reader(frame);
  while (reader.next()) {
    const Record& record = reader.record();
    const bool is_next_read = read != answered.reads.end() && read->record == record.offset;
    if (record.kind() == RecordKind::refusal) {
      refuse(answered, record.offset, static_cast<errc>(record.handle));
    } else if (record.kind() == RecordKind::data && is_next_read &&
               read->length == reader.data().size()) {
      std::memcpy(read->into, reader.data().data(), read->length);
    } else {
      throw malformed();
    }
    if (is_next_read) ++read;
  }
  if (reader.damaged() || read != answered.reads.end()) throw malformed();
  for (std::uint32_t i = 0; i <= earlier; ++i) {
    // Only a frame that asked for nothing can be acknowledged by a later one's reply.
    if (i != earlier && !lane.frames.front()->reads.empty()) throw malformed();
    auto flight = std::move(lane.frames.front());
    lane.frames.pop_front();
    lane.frame_load -= flight->cost;
    link_.land(std::move(flight));
  }
}

void CarriedPath::refuse(const Flight& flight, std::uint64_t record, errc code) {
  const auto share = std::ranges::upper_bound(flight.shares, record, {}, &Flight::Share::end);
  if (share == flight.shares.end() || code == errc{}) throw malformed();
  Operation& operation = *share->operation;
  if (operation.kind == Kind::send) {
    // The receive was dropped; the message waits for another.
    operation.refused = true;
    Queue::leave(operation);
  } else if (!operation.state.error) {
    link_.abort(operation, make_error(code, "{} refused an access to its segment: {}",
                                      quote(link_.peer().name), make_error_code(code).message()));
  }
}

}  // namespace farpoint::detail
