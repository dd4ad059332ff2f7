#pragma once

#include "transfer/channel/channel.hpp"
#include "transfer/memory/streaming_copy.hpp"

namespace farpoint::detail {

/// Builds a frame record by record. It reserves room in the channel at the first record.
class FrameWriter {
 public:
  explicit FrameWriter(Channel& channel) : channel_(channel), limits_(channel.limits()) {}
  FrameWriter(const FrameWriter&) = delete;
  FrameWriter& operator=(const FrameWriter&) = delete;
  ~FrameWriter() {
    if (body_ != nullptr) channel_.abandon_frame();
  }

  bool empty() const { return size_ == 0; }
  /// The size of the body and the payload together.
  std::size_t size() const { return size_ + payload_; }
  std::size_t room() const { return limits_.frame - size_; }
  std::size_t payload_room() const { return limits_.payload - payload_; }

  /// Returns the next `size` bytes of the body, for records that the caller lays out.
  std::byte* extend(std::size_t size) {
    if (body_ == nullptr) body_ = channel_.begin(limits_.frame + most_padding());
    return body_ + padding_ + std::exchange(size_, size_ + size);
  }
  /// Gives back the bytes from `end` on, of those that `extend` has returned.
  void cut_at(const std::byte* end) { size_ = end - body_ - padding_; }

  /// Adds the data of a detached record that is in the body already.
  void attach(Bytes data) {
    channel_.attach(data);
    payload_ += data.size();
  }
  /// Keeps the owner of attached data alive for as long as the connection reads that data.
  void keep_until_sent(std::shared_ptr<void> owner) {
    channel_.connection().keep_until_sent(std::move(owner));
  }
  /// Returns the place for the `size` bytes that follow the record.
  std::byte* add(const Record& record, std::size_t size) {
    return place_record(extend(sizeof record + size), record);
  }
  void add(const Record& record, Bytes data) {
    if (streams(data.size()) && !record.detached()) {
      stream(extend(sizeof record + data.size()), record, data);
      return;
    }
    std::byte* const place = add(record, record.detached() ? 0 : data.size());
    if (record.detached()) {
      attach(data);
    } else if (!data.empty()) {
      std::memcpy(place, data.data(), data.size());
    }
  }
  bool streams(std::size_t size) const { return size >= limits_.stream_from; }
  /// Writes a record and its data at `place`, which `extend` has given, and returns the address
  /// after them. Padding makes the data start a cache line, or a page if it is long, as programs'
  /// blocks mostly do. The copies into the frame and out of it are otherwise a third slower.
  std::byte* stream(std::byte* place, const Record& record, Bytes data) {
    const std::size_t unit = data.size() < page_aligned_from ? line : page;
    std::size_t gap = -reinterpret_cast<std::uintptr_t>(place + sizeof record) % unit;
    if (gap != 0 && gap < sizeof(Record)) gap += unit;
    const Record padding(RecordKind::padding, 0, 0, gap == 0 ? 0 : gap - sizeof(Record));
    if (gap + sizeof record == line) {
      // This line can be streamed too, so no store between two blocks waits for the reader's cache.
      std::array<std::byte, line> head{};
      place_record(head.data(), padding);
      place_record(head.data() + gap, record);
      copy_streaming(place, head.data(), line);
    } else {
      if (gap != 0) place_record(place, padding);
      place_record(place + gap, record);
    }
    place += gap + sizeof record;
    copy_streaming(place, data.data(), data.size());
    padding_ += gap;
    return place + data.size();
  }

  void send(FrameType type, std::uint32_t sequence) {
    if (std::exchange(body_, nullptr) == nullptr) channel_.begin(0);
    channel_.commit(type, sequence, size_ + padding_);
  }

 private:
  static constexpr std::size_t line = 64;
  static constexpr std::size_t page = 4096;
  static constexpr std::size_t page_aligned_from = 8 * page;

  std::size_t most_padding() const {
    if (limits_.stream_from == SIZE_MAX) return 0;
    return limits_.frame / shortest_streamed_block * (line + sizeof(Record)) +
           limits_.frame / page_aligned_from * page;
  }

  Channel& channel_;
  const Connection::Limits& limits_;
  std::byte* body_ = nullptr;
  std::size_t size_ = 0;
  std::size_t padding_ = 0;  // It is no part of `size_`, and takes none of `room`.
  std::size_t payload_ = 0;
};

}  // namespace farpoint::detail
