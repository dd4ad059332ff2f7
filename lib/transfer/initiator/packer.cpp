#include "transfer/initiator/packer.hpp"

namespace farpoint::detail {

void Packer::add_messages(Outbox& outbox, Deadline now) {
  while (Operation* const operation = outbox.next()) {
    const std::optional<std::size_t> written = outbox.write(*operation, frame_, now);
    if (!written) return;
    sent_.sent += *written;
    sent_.hold(*operation, ++records_);
  }
}

bool Packer::add_run(Operation& operation, Outbox* outbox) {
  const std::uint32_t before = records_;
  Cursor& cursor = operation.cursor();
  const RecordKind kind =
      operation.direction() == Direction::get ? RecordKind::get : RecordKind::put;
  const bool room_left = operation.kind() == Operation::Kind::atomic ? add_atomic(operation)
                                                                     : add_blocks(cursor, kind);
  if (records_ == before) return room_left;
  if (outbox != nullptr && cursor.at_end() && outbox->write_behind(operation, frame_, before)) {
    sent_.sent += operation.payload().size();
    ++records_;
  }
  sent_.hold(operation, records_);
  return room_left;
}

void Packer::send(FrameType type) {
  sent_.cost = size();
  frame_.send(type, sent_.sequence);
}

bool Packer::add_blocks(Cursor& cursor, RecordKind kind) {
  const Import& import = *cursor.run().import;
  while (add_whole_blocks(cursor, kind)) {
    const Block rest = cursor.rest();
    const std::uint64_t size = add_piece(import, rest, kind);
    if (size == 0) return false;
    const bool more = cursor.advance(size);
    if (size != rest.length) return false;
    if (!more) break;
  }
  return true;
}

/// Adds the blocks that fit whole. Returns false when it has reached the end of the run.
bool Packer::add_whole_blocks(Cursor& cursor, RecordKind kind) {
  const std::span<const Block> blocks = cursor.whole_blocks();
  const std::size_t body_room = room();
  std::size_t count = 0;
  std::size_t copied = 0;
  std::size_t detached = 0;
  for (const Block& block : blocks) {
    const std::size_t in_body = block.length < limits_.detach_from ? block.length : 0;
    if ((count + 1) * sizeof(Record) + copied + in_body > body_room ||
        block.length - in_body > payload_room() - detached)
      break;
    copied += in_body;
    detached += block.length - in_body;
    ++count;
  }
  if (count == 0) return true;
  write(blocks.first(count), cursor.run().import->handle, kind, copied, detached);
  return cursor.skip(count);
}

/// Adds as much of `rest` as fits, and returns how much that was.
std::uint64_t Packer::add_piece(const Import& import, const Block& rest, RecordKind kind) {
  if (room() < sizeof(Record)) return 0;
  const bool detach = rest.length >= limits_.detach_from;
  const std::uint64_t space = detach ? payload_room() : room() - sizeof(Record);
  // Cut at a round size, so that a long block needs no extra frame for a small remainder.
  const std::uint64_t longest = std::bit_floor(detach ? limits_.payload : limits_.frame);
  // Little room is left, so leave the block for the next frame rather than cut it.
  if (rest.length > space && !empty() && space < longest / 4) return 0;
  Block piece = rest;
  piece.length =
      piece_size(import.segment.address + rest.offset, rest.length, std::min(space, longest));
  if (piece.length == 0 || (detach && piece.length < limits_.detach_from)) return 0;
  write({&piece, 1}, import.handle, kind, detach ? 0 : piece.length, detach ? piece.length : 0);
  return piece.length;
}

/// This is the hot loop of a batch. `copied` and `detached` add up the lengths of its blocks.
void Packer::write(std::span<const Block> blocks, std::uint32_t handle, RecordKind kind,
                   std::size_t copied, std::size_t detached) {
  const std::size_t heads = blocks.size() * sizeof(Record);
  if (kind == RecordKind::put) {
    std::byte* place = frame_.extend(heads + copied);
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const Block block = blocks[i];
      const Record record(RecordKind::put, handle, block.offset, block.length);
      if (block.length >= limits_.detach_from) {
        place = place_record(place, record.detach());
        frame_.attach({block.local, block.length});
      } else {
        const Block& ahead = blocks[std::min(i + prefetch_distance, blocks.size() - 1)];
        prefetch_block(ahead.local, ahead.length);
        place = place_record(place, record);
        std::memcpy(std::exchange(place, place + block.length), block.local, block.length);
      }
    }
    reply_size_ += heads;
    sent_.sent += copied + detached;
  } else {
    std::byte* place = frame_.extend(heads);
    sent_.reads.resize(sent_.reads.size() + blocks.size());
    auto read = std::span(sent_.reads).last(blocks.size()).begin();
    for (std::uint32_t index = records_; const Block block : blocks) {
      const Record record(RecordKind::get, handle, block.offset, block.length);
      place = place_record(place, block.length >= limits_.detach_from ? record.detach() : record);
      *read++ = {block.local, static_cast<std::uint32_t>(block.length), index++};
    }
    reply_size_ += heads + copied;
    sent_.received += copied + detached;
  }
  detached_ += detached;
  records_ += blocks.size();
}

bool Packer::add_atomic(Operation& operation) {
  if (room() < sizeof(Record) + sizeof(Operands)) return false;
  Cursor& cursor = operation.cursor();
  const Block word = cursor.rest();
  frame_.add({RecordKind::atomic, cursor.run().import->handle, word.offset, sizeof(Operands)},
             bytes_of(operation.operands()));
  sent_.reads.push_back(
      {reinterpret_cast<std::byte*>(&operation.fetched()), sizeof(std::uint64_t), records_++});
  reply_size_ += sizeof(Record) + sizeof(std::uint64_t);
  cursor.advance(word.length);
  return true;
}

}  // namespace farpoint::detail
