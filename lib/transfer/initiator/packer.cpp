#include "transfer/initiator/packer.hpp"

namespace farpoint::detail {
namespace {

// Bounds the number of short frames in a window.
constexpr std::size_t least_frame_cost = 1024;

}  // namespace

bool Packer::add_mail(Outbox& outbox, Operation& operation) {
  const std::size_t before = operation.mailed;
  if (!outbox.write(operation, frame_)) return false;
  ++records_;
  flight_.sent += operation.mailed - before;
  share(operation);
  return true;
}

bool Packer::add_run(Operation& operation) {
  const std::uint32_t before = records_;
  const RecordKind kind =
      operation.direction() == Direction::get ? RecordKind::get : RecordKind::put;
  const bool room_left = operation.kind == Operation::Kind::atomic
                             ? add_atomic(operation)
                             : add_blocks(operation.cursor, kind);
  if (records_ != before) share(operation);
  return room_left;
}

void Packer::send() {
  const FrameHeader header = channel_.header(FrameType::work, flight_.sequence);
  flight_.cost = std::max({least_frame_cost, frame_.size() + lent_size_, reply_size_});
  if (lending_ == RecordKind::put) {
    channel_.lend(header, std::span(loans_).first(records_));
  } else {
    frame_.send(header);
  }
}

bool Packer::add_blocks(Cursor& cursor, RecordKind kind) {
  const Import& import = *cursor.run().import;
  if (empty() && cursor.rest().length >= limits_.lend) lending_ = kind;
  for (;;) {
    if (!lending_ && !add_whole_blocks(cursor, kind)) return true;
    const Block rest = cursor.rest();
    const bool belongs =
        lending_ ? lending_ == kind && rest.length >= limits_.lend && records_ < max_loans
                 : rest.length < limits_.never_copied;
    const std::uint64_t size = belongs ? add_piece(import, rest, kind) : 0;
    if (size == 0) return false;
    const bool more = cursor.advance(size);
    if (size != rest.length) return false;
    if (!more) return true;
  }
}

/// The bulk of a batch, in loops that do nothing else. False when that was the end of the run.
bool Packer::add_whole_blocks(Cursor& cursor, RecordKind kind) {
  std::span<const Block> blocks = cursor.whole_blocks();
  // A block's record is in both frames and its data in one, so this is enough for either.
  const std::size_t limit = std::min(room(), reply_room());
  std::size_t count = 0;
  std::size_t size = 0;
  for (const Block& block : blocks) {
    if (block.length >= limits_.never_copied || size + sizeof(Record) + block.length > limit) break;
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
    flight_.sent += size - heads;
  } else {
    std::byte* place = frame_.extend(heads);
    flight_.reads.resize(flight_.reads.size() + count);
    auto read = std::span(flight_.reads).last(count).begin();
    for (std::uint32_t record = records_; const Block block : blocks) {
      place = place_record(place, {RecordKind::get, handle, block.offset, block.length});
      *read++ = {block.local, static_cast<std::uint32_t>(block.length), record++};
    }
    reply_size_ += size;
    flight_.received += size - heads;
  }
  records_ += count;
  return cursor.skip(count);
}

/// Gives how much of `rest` it added.
std::uint64_t Packer::add_piece(const Import& import, const Block& rest, RecordKind kind) {
  if (std::min(room(), reply_room()) < sizeof(Record)) return 0;
  const std::uint64_t space = (kind == RecordKind::put ? room() : reply_room()) - sizeof(Record);
  // A round number of bytes, so that a long block leaves no sliver for a frame of its own.
  const std::uint64_t longest = std::bit_floor(limits_.frame);
  // A block that the next frame can take whole is left for that.
  if (rest.length > space && !empty() && space < longest / 4) return 0;
  const std::uint64_t size =
      piece_size(import.segment.address + rest.offset, rest.length, std::min(space, longest));
  if (size == 0) return 0;

  const Record record(kind, import.handle, rest.offset, size);
  if (kind == RecordKind::get) {
    frame_.add(record, 0);
    expect(rest.local, size);
    flight_.received += size;
    return size;
  }
  if (lending_) {
    loans_[records_] = {record, {rest.local, size}};
    lent_size_ += sizeof(Record) + size;
  } else {
    frame_.add(record, {rest.local, size});
  }
  ++records_;
  reply_size_ += sizeof(Record);
  flight_.sent += size;
  return size;
}

bool Packer::add_atomic(Operation& operation) {
  if (lending_ || room() < sizeof(Record) + sizeof(Operands) ||
      reply_room() < sizeof(Record) + sizeof operation.previous) {
    return false;
  }
  const Block word = operation.cursor.rest();
  frame_.add(
      {RecordKind::atomic, operation.cursor.run().import->handle, word.offset, sizeof(Operands)},
      bytes_of(operation.operands));
  expect(reinterpret_cast<std::byte*>(&operation.previous), sizeof operation.previous);
  operation.cursor.advance(word.length);
  return true;
}

void Packer::expect(std::byte* into, std::size_t size) {
  flight_.reads.push_back({into, static_cast<std::uint32_t>(size), records_++});
  reply_size_ += sizeof(Record) + size;
}

void Packer::share(Operation& operation) {
  ++operation.holds;
  operation.meter = flight_.meter;
  flight_.shares.push_back({&operation, records_});
}

}  // namespace farpoint::detail
