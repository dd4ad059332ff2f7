#pragma once

#include "transfer/channel/channel.hpp"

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
    if (body_ == nullptr) body_ = channel_.begin(limits_.frame);
    return body_ + std::exchange(size_, size_ + size);
  }
  /// Adds the data of a detached record that is in the body already.
  void attach(Bytes data) {
    channel_.attach(data);
    payload_ += data.size();
  }
  /// Returns the place for the `size` bytes that follow the record.
  std::byte* add(const Record& record, std::size_t size) {
    return place_record(extend(sizeof record + size), record);
  }
  void add(const Record& record, Bytes data) {
    std::byte* const place = add(record, record.detached() ? 0 : data.size());
    if (record.detached()) {
      attach(data);
    } else if (!data.empty()) {
      std::memcpy(place, data.data(), data.size());
    }
  }

  void send(FrameType type, std::uint32_t sequence) {
    if (std::exchange(body_, nullptr) == nullptr) channel_.begin(0);
    channel_.commit(type, sequence, size_);
  }

 private:
  Channel& channel_;
  const Connection::Limits& limits_;
  std::byte* body_ = nullptr;
  std::size_t size_ = 0;
  std::size_t payload_ = 0;
};

}  // namespace farpoint::detail
