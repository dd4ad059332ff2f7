#pragma once

// The wire format. A lane carries frames, each a FrameHeader, a body and perhaps a payload. Numbers
// are little-endian. greeting.hpp has what comes first on a connection.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "farpoint/transfer/types.hpp"

namespace farpoint::detail {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint32_t wire_version = 2;

using Bytes = std::span<const std::byte>;

enum class FrameType : std::uint8_t {
  // The body of `work` and `reply` is a list of Records. Every other body is a Control followed by
  // text, and the comments say what their fields mean. These come from the link's initiator:
  hello = 1,  // Opens a link. id: the ticket for the owner's UCP listeners; value: a number that
              // orders the sender's links; text: `shm` or `tcp` if the link needs such a rail
  join,       // Adds a lane. id: the link's first lane; text: the sender's RailInfo, on a rail
  work,
  open,     // id: the request; value: the generation of the stored record, or 0; text: the name
  revoked,  // id: the handle of a segment that the initiator no longer touches; value: how many
            // `opened` frames it gives back, or 0 for all
  retract,  // id: a long message that the sender has given up
  hang_up,
  ask_stats,
  more_work,    // As `work`, but another follows at once, so an empty reply can wait for that one.
  forget_open,  // id, text: those of an `open` that no longer waits for its segment
  claim,        // id: a grant, for the mapped or direct path; value: its segment's handle if
  // any, perhaps plus `claim_only_asks`
  release_grant,  // id, value: those of a `revoke_grant` that has taken effect
  landed,         // id: a grant under which one more transfer has moved all its bytes
  ask_service,    // id: the owner's Service; value: the sender's; text: for them to know
  // These come from the owner:
  refuse = 64,  // text: the reason
  welcome,    // id and value: as in `credit`; text: why the rail that `hello` asked for is missing
  reply,      // Its `sequence` acknowledges every work frame up to that one.
  opened,     // id: the request; value: the handle, or 0 if there is no such segment; text: its
              // SegmentInfo, unless the stored record is current. Region n has that handle plus n.
  published,  // id: an `open` that found no segment, and would find it now
  revoke,     // id: the handle of a segment that is being withdrawn
  credit,     // id, value: the total cost of notifications, and of messages, that may be sent
  pull,       // id: a long message; value: the handle of the buffer to put it into
  rail,     // text: a RailInfo. One for each rail comes before `welcome`, and one after a rebuild.
  dismiss,  // text: why the owner ends the link
  keys,     // id: a handle; text: its SegmentInfo, with the keys of a rebuilt rail
  stats,    // text: the node's Stats
  text_part,       // text: the start of the next frame's text, which is too long for one frame
  claimed,         // id: that of a `claim`; value: its value, plus `claim_refusal` times an errc
  revoke_grant,    // id, value: those of a `claim` that was accepted
  answer_service,  // As `ask_service`. No text says that the owner has no such Service.
  // These come from either side:
  ping = 128,
  pong,
  lane_ended,  // id: another lane of the link, which the sender has given up
  closed,      // The last frame of a lane. Its sender no longer touches the receiver's memory.
};

inline constexpr std::uint64_t claim_only_asks = std::uint64_t{1} << 32U;
inline constexpr std::uint64_t claim_refusal = std::uint64_t{1} << 40U;

constexpr bool is_work(FrameType type) {
  return type == FrameType::work || type == FrameType::more_work;
}

/// A lane has a random id at each end. The two differ in their lowest bit, so that a node can hold
/// both ends of a lane to itself.
constexpr std::uint64_t other_end(std::uint64_t lane) { return lane ^ 1U; }

struct FrameHeader {
  std::uint64_t lane = 0;  // The lane's id at the receiver.
  std::uint32_t sequence = 0;
  FrameType type{};
  std::array<std::uint8_t, 3> reserved{};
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
  notification,  // The last or only part of one. If `handle` is not 0, it vouches for this frame's
                 // records from index `handle` - 1 on, and is dropped if one of them is refused.
  message,       // The last or only part of a message, whose tag is in `offset`.
  notification_part,
  message_part,
  announce,  // A long message: `offset` is the tag, and Control{id, size} follows.
  // In replies, where `offset` is the index of the work frame's record.
  data,
  refusal,  // `handle` is the errc.

  // FrameReader takes these in by itself, and they have no index.
  grant,    // The first of a frame whose puts and gets are all under the grant `offset`.
  repeat,   // The next record stands for `handle` records, whose offsets are `offset` apart. Their
            // data follows without gaps.
  padding,  // `length` bytes follow, which align the data of the next record.
};

struct Record {
  static constexpr std::uint32_t detached_flag = 0x80;

  Record() = default;
  Record(RecordKind kind, std::uint32_t segment, std::uint64_t where, std::size_t length)
      : offset(where),
        handle(segment),
        packed(static_cast<std::uint32_t>(length) << 8U | static_cast<std::uint32_t>(kind)) {}

  /// Returns the record with its data in the frame's payload, and not behind it in the body. For a
  /// get, that is what the reply is to do.
  Record detach() const {
    Record copy = *this;
    copy.packed |= detached_flag;
    return copy;
  }

  RecordKind kind() const { return static_cast<RecordKind>(packed & (detached_flag - 1)); }
  bool detached() const { return (packed & detached_flag) != 0; }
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
  /// The size of the detached records' data. It follows the body on a socket, and is read straight
  /// into its place.
  std::size_t payload = 0;
};

inline std::optional<Frame> parse_frame(Bytes head, Bytes body) {
  const auto header = take<FrameHeader>(head);
  if (!header || !head.empty()) return std::nullopt;
  return Frame{*header, body};
}

/// Returns the grant that a work frame is under, or 0.
inline std::uint64_t grant_of(const Frame& frame) {
  Bytes body = frame.body;
  const auto first = take<Record>(body);
  return first && first->kind() == RecordKind::grant ? first->offset : 0;
}

/// Walks a frame's records. It never reads past the frame, whatever the frame says.
class FrameReader {
 public:
  explicit FrameReader(const Frame& frame)
      : rest_(frame.body.subspan(grant_of(frame) != 0 ? sizeof(Record) : 0)),
        payload_(frame.payload) {}

  /// Moves to the next record. Returns false at the end, or at a record that does not fit.
  bool next() {
    if (repeats_ != 0) {
      --repeats_;
      record_.offset += pitch_;
    } else if (const auto found = take<Record>(rest_); !found) {
      damaged_ = !rest_.empty() || payload_ != 0;
      return false;
    } else if (found->kind() != RecordKind::repeat && found->kind() != RecordKind::padding) {
      record_ = *found;
    } else if (found->kind() == RecordKind::repeat ? !begin_repeat(*found) : !skip(*found)) {
      damaged_ = true;
      return false;
    }
    std::size_t size = record_.kind() == RecordKind::get ? 0 : record_.length();
    damaged_ = size > (record_.detached() ? payload_ : rest_.size());
    if (damaged_) return false;
    if (record_.detached()) payload_ -= std::exchange(size, 0);
    data_ = rest_.first(size);
    rest_ = rest_.subspan(size);
    return true;
  }

  /// Guesses the record that is `distance` further on, which is right if none has data in the body.
  std::optional<Record> peek(std::size_t distance) const {
    Bytes there = rest_.subspan(std::min(rest_.size(), distance * sizeof(Record)));
    return take<Record>(there);
  }

  const Record& record() const { return record_; }
  /// This is empty for a detached record.
  Bytes data() const { return data_; }
  bool damaged() const { return damaged_; }
  /// How many more records are the same as this one, each `pitch()` further on.
  std::uint32_t repeats() const { return repeats_; }
  std::uint64_t pitch() const { return pitch_; }

 private:
  bool skip(const Record& padding) {
    rest_ = rest_.subspan(std::min(padding.length(), rest_.size()));
    const auto padded = take<Record>(rest_);
    if (padded) record_ = *padded;
    return padded.has_value();
  }

  bool begin_repeat(const Record& repeat) {
    const auto repeated = take<Record>(rest_);
    if (!repeated || repeat.handle == 0 || repeat.handle > repeats_allowed_) return false;
    record_ = *repeated;
    repeats_allowed_ -= repeat.handle;
    repeats_ = repeat.handle - 1;
    pitch_ = repeat.offset;
    return true;
  }

  Bytes rest_;
  std::size_t payload_;
  Record record_;
  Bytes data_;
  bool damaged_ = false;
  std::uint32_t repeats_ = 0;
  std::uint64_t pitch_ = 0;
  std::uint32_t repeats_allowed_ = 1U << 16U;  // A reply could not refuse more records than this.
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

}  // namespace farpoint::detail
