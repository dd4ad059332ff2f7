#pragma once

// The wire format. A lane carries frames, each a FrameHeader and a body. Numbers are little-endian.
// The header, `hello` and `refuse` keep their layout in every version, so a mismatch is detected.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "farpoint/transfer/types.hpp"

namespace farpoint::detail {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint32_t wire_version = 1;

using Bytes = std::span<const std::byte>;

enum class FrameType : std::uint8_t {
  // The body of `work` and `reply` is a list of Records. Every other body is a Control followed by
  // text, and the comments say what their fields mean. These come from the link's initiator:
  hello = 1,  // id: 1 if the link is up already; value: the wire version; text: a Hello
  ping,
  work,
  open,     // id: the request; value: the generation of the stored record, or 0; text: the name
  revoked,  // id: the handle of a segment that the initiator no longer touches
  retract,  // id: a long message that the sender has given up
  hang_up,
  ask_stats,
  // These come from the owner:
  refuse = 64,  // value: an errc; text: the reason
  welcome,      // id and value: as in `credit`
  pong,
  reply,      // Its `sequence` acknowledges every work frame up to that one.
  opened,     // id: the request; value: the handle, or 0 if there is no such segment; text: its
              // SegmentInfo, unless the stored record is current
  published,  // A segment has been published since an `opened` said that there was none.
  revoke,     // id: the handle of a segment that is being withdrawn
  credit,     // id, value: the total cost of notifications, and of messages, that may be sent
  pull,       // id: a long message; value: the handle of the buffer to put it into
  rail,       // text: a Hello with a rail that was rebuilt
  dismiss,    // text: why the owner ends the link
  keys,       // id: a handle; text: its SegmentInfo, with the keys of a rebuilt rail
  stats,      // value: how many bytes are still to come; text: a part of the node's Stats
};

constexpr bool from_initiator(FrameType type) { return type < FrameType::refuse; }

struct FrameHeader {
  std::uint64_t epoch = 0;
  std::uint32_t sequence = 0;
  std::uint16_t lane = 0;
  FrameType type{};
  std::uint8_t reserved = 0;
};

struct Control {
  std::uint64_t id = 0;
  std::uint64_t value = 0;
};

enum class RecordKind : std::uint8_t {
  // In work frames.
  put = 1,       // The data follows.
  get,           // `length` is how much to read, and no data follows.
  atomic,        // An Operands follows.
  notification,  // The last or only part of a notification.
  message,       // The last or only part of a message, whose tag is in `offset`.
  notification_part,
  message_part,
  announce,  // A long message: `offset` is the tag, and Control{id, size} follows.
  // In replies, where `offset` is the index of the work frame's record.
  data,
  refusal,  // `handle` is the errc.
};

struct Record {
  Record() = default;
  Record(RecordKind kind, std::uint32_t segment, std::uint64_t where, std::size_t length)
      : offset(where),
        handle(segment),
        packed(static_cast<std::uint32_t>(length) << 8U | static_cast<std::uint32_t>(kind)) {}

  RecordKind kind() const { return static_cast<RecordKind>(packed & 0xffU); }
  std::size_t length() const { return packed >> 8U; }

  std::uint64_t offset = 0;
  std::uint32_t handle = 0;
  std::uint32_t packed = 0;
};

struct Operands {
  std::uint64_t value = 0;
  std::uint64_t expected = 0;
  AtomicOp op{};
  std::uint32_t width = 0;
};

static_assert(sizeof(FrameHeader) == 16 && sizeof(Record) == 16 && sizeof(Operands) == 24);

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline Bytes bytes_of_text(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Takes a T off the front of `bytes`, if it is there.
template <class T>
std::optional<T> take(Bytes& bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes = bytes.subspan(sizeof(T));
  return value;
}

/// Writes the record, and returns the address after it.
inline std::byte* place_record(std::byte* place, const Record& record) {
  std::memcpy(place, &record, sizeof record);
  return place + sizeof record;
}

struct Frame {
  FrameHeader header;
  Bytes body;
};

inline std::optional<Frame> parse_frame(Bytes head, Bytes body) {
  const auto header = take<FrameHeader>(head);
  if (!header || !head.empty()) return std::nullopt;
  return Frame{*header, body};
}

/// Walks a frame's records. It never reads past the frame, whatever the frame says.
class FrameReader {
 public:
  explicit FrameReader(const Frame& frame) : rest_(frame.body) {}

  /// Moves to the next record. Returns false at the end, or at a record that does not fit.
  bool next() {
    if (rest_.empty()) return false;
    const auto found = take<Record>(rest_);
    const std::size_t size = !found || found->kind() == RecordKind::get ? 0 : found->length();
    damaged_ = !found || size > rest_.size();
    if (damaged_) return false;
    record_ = *found;
    data_ = rest_.first(size);
    rest_ = rest_.subspan(size);
    return true;
  }

  const Record& record() const { return record_; }
  Bytes data() const { return data_; }
  bool damaged() const { return damaged_; }

 private:
  Bytes rest_;
  Record record_;
  Bytes data_;
  bool damaged_ = false;
};

/// Notifications and messages have separate credit, so that neither holds up the other.
enum MessageClass : std::size_t { notifications, messages, message_classes };

/// The most unread data of one class that a receiver holds for one sender, plus at most one entry.
inline constexpr std::int64_t inbox_budget = std::int64_t{8} << 20U;
/// Longer messages use a rendezvous: they are announced, and sent once a receive has matched them.
inline constexpr std::size_t eager_message_size = std::size_t{64} << 10U;

/// Returns the credit that an inbox entry uses. The constant covers the entry's own memory.
constexpr std::int64_t inbox_cost(std::size_t size) {
  return static_cast<std::int64_t>(size) + 128;
}

/// The longest body of any frame. It holds 256 KiB of short blocks with their records, so that a
/// batch of a round size does not need an extra frame for a small remainder.
inline constexpr std::size_t max_frame_body = std::size_t{256 + 20} << 10U;

}  // namespace farpoint::detail
