#pragma once

#include <string>

#include "base/system.hpp"
#include "transfer/progress/event_loop.hpp"
#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

/// A record whose data is sent from the program's memory, without a copy into the frame.
struct ZeroCopyRecord {
  Record record;
  Bytes data;
};

/// The limit for one frame: each record takes two of the 16 iovecs that UCX sends in one call.
inline constexpr std::size_t max_zero_copy_records = 7;

/// One connection, which carries frames in order. Sending never blocks or refuses a frame, because
/// the link's window and the receiver's credit already bound what is sent.
class Channel {
 public:
  struct Limits {
    std::size_t frame;   // The longest body of a frame.
    std::size_t window;  // How many bytes of work and replies may be unacknowledged.
    // A frame that starts with a block this long sends its blocks without copying them.
    std::size_t zero_copy = SIZE_MAX;
    // A block this long is never copied: it starts a frame of its own.
    std::size_t always_zero_copy = SIZE_MAX;
  };

  Channel(EventLoop& loop, Limits limits) : loop_(loop), limits_(limits) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// `owner` is scheduled when the channel breaks and when it has closed.
  void bind(Actor& owner, std::uint64_t epoch, std::uint16_t lane) {
    owner_ = &owner;
    epoch_ = epoch;
    lane_ = lane;
  }

  const Limits& limits() const { return limits_; }
  FrameHeader header(FrameType type, std::uint32_t sequence = 0) const {
    return {epoch_, sequence, lane_, type};
  }

  /// Returns room for a body of up to `capacity` bytes, which `commit` sends.
  std::byte* begin(std::size_t capacity);
  void commit(const FrameHeader& header, std::size_t size);
  /// The channel may read the records' data until the frame is acknowledged or `closed` is true.
  virtual void send_zero_copy(const FrameHeader& header, std::span<const ZeroCopyRecord> records);
  /// Sends a control frame. If another frame is being built, this one follows it.
  void control(FrameType type, Control control = {}, std::string_view text = {});

  /// Returns the shared memory that the owner sent with its welcome, if the channel can pass any.
  virtual Fd take_shared_memory() { return {}; }
  const std::optional<Error>& failure() const { return failure_; }
  /// Starts to close. Never call it from a transport's callback.
  virtual void close() = 0;
  /// Whether the channel has stopped reading zero-copy data, and so may be destroyed.
  virtual bool closed() const = 0;

  /// Called for each frame from shared memory. Frames from UCP go to the Rail's receiver instead.
  std::function<void(const Frame&)> on_frame;

 protected:
  virtual std::byte* reserve(std::size_t capacity) = 0;
  virtual void transmit(const FrameHeader& header, std::size_t size) = 0;
  void fail(const Error& error);
  void wake_owner();

 private:
  struct Postponed {
    FrameType type;
    Control control;
    std::string text;
  };

  EventLoop& loop_;
  Limits limits_;
  Actor* owner_ = nullptr;
  std::uint64_t epoch_ = 0;
  std::uint16_t lane_ = 0;
  bool building_ = false;
  std::vector<Postponed> postponed_;
  std::optional<Error> failure_;
};

/// Builds a frame record by record. It reserves room in the channel at the first record.
class FrameWriter {
 public:
  explicit FrameWriter(Channel& channel) : channel_(channel) {}

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  std::size_t room() const { return channel_.limits().frame - size_; }

  /// Returns the next `size` bytes, for records that the caller lays out.
  std::byte* extend(std::size_t size) {
    if (body_ == nullptr) body_ = channel_.begin(channel_.limits().frame);
    return body_ + std::exchange(size_, size_ + size);
  }
  /// Returns the place for the `size` bytes that follow the record.
  std::byte* add(const Record& record, std::size_t size) {
    return place_record(extend(sizeof record + size), record);
  }
  void add(const Record& record, Bytes data) {
    std::byte* const place = add(record, data.size());
    if (!data.empty()) std::memcpy(place, data.data(), data.size());
  }

  void send(const FrameHeader& header) {
    if (body_ == nullptr) channel_.begin(0);
    channel_.commit(header, size_);
  }

 private:
  Channel& channel_;
  std::byte* body_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace farpoint::detail
