#pragma once

// What travels on a lane: frames, each a FrameHeader and a body. Numbers are little-endian.
// The header, `hello` and `refuse` keep their layout in every version, so a mismatch can be told.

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
  // From a link's initiator. The comments give the meaning of Control's fields.
  hello = 1,  // id: 1 if the link is up already; value: wire version; text: Hello
  ping,
  work,     // Records
  open,     // id: request; value: the generation of the record held, or 0; text: name
  revoked,  // id: handle
  retract,  // id: message
  hang_up,  // text: why
  ask_stats,
  // From its owner.
  refuse = 64,  // value: errc; text: why
  welcome,      // id and value as in `grant`
  pong,
  reply,    // Records; `sequence` acknowledges all work up to it
  opened,   // id: request; value: handle, or 0 if absent; text: SegmentInfo, unless the opener's is
            // current
  news,     // A segment was published since the last absent answer.
  revoke,   // id: handle
  grant,    // id, value: the cost of notifications, of messages, that the link may have sent in all
  pull,     // id: message; value: the handle to put it into
  rail,     // text: Hello, with a rail that was rebuilt
  dismiss,  // text: why
  keys,     // id: handle; text: SegmentInfo, after a rail was rebuilt
  stats,    // value: the bytes still to come; text: a part of the node's Stats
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
  get,           // `length` is what to read; nothing follows.
  atomic,        // An Operands follows.
  notification,  // The last or only part of one.
  message,       // Likewise; `offset` is the tag.
  notification_part,
  message_part,
  announce,  // A long message: `offset` is the tag, and Control{id, size} follows.
  // In replies, where `offset` is the index of the work frame's record.
  data,
  refusal,  // `handle` is the errc.
};

struct Record {
  static constexpr std::uint32_t max_length = (1U << 24U) - 1;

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

/// Writes the record, and gives the place behind it.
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

  /// False at the end, or at a record that does not fit.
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

/// The two kinds of mail. Each has its own credit, so that neither holds up the other.
enum Mail : std::size_t { notifications, messages, mail_kinds };

/// What a receiver holds of one sender's unread mail of one kind, give or take one item.
inline constexpr std::int64_t mail_budget = std::int64_t{8} << 20U;
/// Longer messages are announced, and move once a receive has matched them.
inline constexpr std::size_t eager_message_size = std::size_t{64} << 10U;

/// Empty mail takes room too.
constexpr std::int64_t mail_cost(std::size_t size) { return static_cast<std::int64_t>(size) + 128; }

/// No frame asks for a longer reply, and none is longer itself. It takes 256 KiB of short blocks
/// with their records, so that a round batch leaves no sliver for a frame of its own.
inline constexpr std::size_t max_frame_body = std::size_t{256 + 20} << 10U;

}  // namespace farpoint::detail
