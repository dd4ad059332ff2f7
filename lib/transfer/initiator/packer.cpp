#include "transfer/initiator/packer.hpp"

namespace farpoint::detail {
namespace {

/// Returns how many of the first blocks one record can stand for. They have one length, and lie at
/// equal distances in the segment, as the rows of a page do.
std::size_t alike(std::span<const Block> blocks) {
  constexpr std::size_t fewest = 3;  // Two would save nothing.
  if (blocks.size() < fewest || blocks[1].offset <= blocks[0].offset) return 1;
  const std::uint64_t pitch = blocks[1].offset - blocks[0].offset;
  std::size_t count = 1;
  while (count < blocks.size() && blocks[count].length == blocks[0].length &&
         blocks[count].offset == blocks[count - 1].offset + pitch)
    ++count;
  return count < fewest ? 1 : count;
}

/// Writes the record for such blocks, and returns the address after it.
std::byte* place_alike(std::byte* place, std::span<const Block> blocks, const Record& record) {
  if (blocks.size() > 1) {
    place = place_record(place, {RecordKind::repeat, static_cast<std::uint32_t>(blocks.size()),
                                 blocks[1].offset - blocks[0].offset, 0});
  }
  return place_record(place, record);
}

}  // namespace

void Packer::add_messages(Outbox& outbox, Deadline now) {
  while (Operation* const operation = outbox.next()) {
    const std::optional<std::size_t> written = outbox.write(*operation, frame_, now);
    if (!written) return;
    sent_.sent += *written;
    sent_.hold(*operation, ++records_);
  }
}

bool Packer::add_run(Operation& operation, Outbox* outbox) {
  if (operation.grant() != grant_) {
    if (!empty()) return false;
    grant_ = operation.grant();
    frame_.add({RecordKind::grant, 0, grant_, 0}, 0);
  }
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
  for (;;) {
    const std::size_t body_room = room();
    // Rows of pages are expanded on demand, so ask for little more than fits.
    const std::uint64_t length = cursor.rest().length;
    const std::size_t likely = !cursor.run().table ? SIZE_MAX
                               : length < limits_.detach_from
                                   ? body_room / (sizeof(Record) + length)
                                   : payload_room() / length;
    std::size_t count = 0;
    std::size_t copied = 0;
    std::size_t detached = 0;
    const std::span<const Block> blocks = cursor.whole_blocks(likely);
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
    if (!cursor.skip(count)) return false;
  }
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

/// `copied` and `detached` add up the lengths of the blocks.
void Packer::write(std::span<const Block> blocks, std::uint32_t handle, RecordKind kind,
                   std::size_t copied, std::size_t detached) {
  const std::size_t heads = blocks.size() * sizeof(Record);
  if (kind == RecordKind::put) {
    frame_.cut_at(write_puts(blocks, handle, frame_.extend(heads + copied)));
    reply_size_ += heads;
    sent_.sent += copied + detached;
  } else {
    frame_.cut_at(write_gets(blocks, handle, frame_.extend(heads)));
    reply_size_ += heads + copied;
    sent_.received += copied + detached;
  }
  detached_ += detached;
  records_ += blocks.size();
}

// These two are the hot loops of a batch. Each returns the end of what it has written.

std::byte* Packer::write_puts(std::span<const Block> blocks, std::uint32_t handle,
                              std::byte* place) {
  for (std::size_t i = 0; i < blocks.size();) {
    if (const Block& block = blocks[i]; block.length >= limits_.stream_from) {
      place = frame_.stream(place, {RecordKind::put, handle, block.offset, block.length},
                            {block.local, block.length});
      ++i;
      continue;
    }
    const std::span<const Block> group = blocks.subspan(i, alike(blocks.subspan(i)));
    const std::size_t length = group.front().length;
    const Record record(RecordKind::put, handle, group.front().offset, length);
    const bool detach = length >= limits_.detach_from;
    place = place_alike(place, group, detach ? record.detach() : record);
    for (const std::size_t end = i + group.size(); i < end; ++i) {
      if (detach) {
        frame_.attach({blocks[i].local, length});
      } else {
        const Block& ahead = blocks[std::min(i + prefetch_distance, blocks.size() - 1)];
        prefetch_block(ahead.local, ahead.length);
        std::memcpy(std::exchange(place, place + length), blocks[i].local, length);
      }
    }
  }
  return place;
}

std::byte* Packer::write_gets(std::span<const Block> blocks, std::uint32_t handle,
                              std::byte* place) {
  sent_.reads.resize(sent_.reads.size() + blocks.size());
  auto read = std::span(sent_.reads).last(blocks.size()).begin();
  for (std::uint32_t index = records_; !blocks.empty();) {
    const std::span<const Block> group = blocks.first(alike(blocks));
    const auto length = static_cast<std::uint32_t>(group.front().length);
    const Record record(RecordKind::get, handle, group.front().offset, length);
    place = place_alike(place, group, length >= limits_.detach_from ? record.detach() : record);
    for (const Block& block : group) *read++ = {block.local, length, index++};
    blocks = blocks.subspan(group.size());
  }
  return place;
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
