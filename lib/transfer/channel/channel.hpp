#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "farpoint/base/error.hpp"
#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

class Reactor;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
class Actor;

/// A record whose data is sent from where it lies.
struct Loan {
  Record record;
  Bytes data;
};

/// In one frame. Each takes two of the 16 pieces that UCX gathers in one call.
inline constexpr std::size_t max_loans = 7;

/// Carries one lane's frames in order, and never refuses one: the protocol bounds what is sent.
class Channel {
 public:
  struct Limits {
    std::size_t frame;   // Of a body.
    std::size_t window;  // Bytes, of work and of replies, that may be unacknowledged.
    // A frame that begins with a block this long sends its blocks from where they lie.
    std::size_t lend = SIZE_MAX;
    // A block this long waits for such a frame.
    std::size_t never_copied = SIZE_MAX;
  };

  Channel(Reactor& reactor, Limits limits) : reactor_(reactor), limits_(limits) {}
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

  /// Room for a body of up to `capacity` bytes, to be sent by `commit`.
  std::byte* begin(std::size_t capacity);
  void commit(const FrameHeader& header, std::size_t size);
  /// The data is read until the frame is acknowledged or the channel has closed.
  virtual void lend(const FrameHeader& header, std::span<const Loan> loans);
  /// Between `begin` and `commit` it goes out after that frame.
  void control(FrameType type, Control control = {}, std::string_view text = {});

  /// Why it stopped working.
  const std::optional<Error>& failure() const { return failure_; }
  /// Not from a transport's callback. It must have closed before it is destroyed.
  virtual void close() = 0;
  /// No lent byte is touched any more.
  virtual bool closed() const = 0;

 protected:
  virtual std::byte* reserve(std::size_t capacity) = 0;
  virtual void transmit(const FrameHeader& header, std::size_t size) = 0;
  void broke(const Error& error);
  void wake_owner();
  Reactor& reactor() const { return reactor_; }

 private:
  struct Postponed {
    FrameType type;
    Control control;
    std::string text;
  };

  Reactor& reactor_;
  Limits limits_;
  Actor* owner_ = nullptr;
  std::uint64_t epoch_ = 0;
  std::uint16_t lane_ = 0;
  bool building_ = false;
  std::vector<Postponed> postponed_;
  std::optional<Error> failure_;
};

/// Writes records into a frame that is begun with the first of them.
class FrameWriter {
 public:
  explicit FrameWriter(Channel& channel) : channel_(channel) {}

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  std::size_t room() const { return channel_.limits().frame - size_; }

  /// The next `size` bytes, for records that the caller lays out.
  std::byte* extend(std::size_t size) {
    if (body_ == nullptr) body_ = channel_.begin(channel_.limits().frame);
    return body_ + std::exchange(size_, size_ + size);
  }
  /// Gives the place for the `size` bytes that follow the record.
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
