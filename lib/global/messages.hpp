#pragma once

// What the members of a space send each other. A session is the two ordered streams between one
// caller and one home, and lasts as long as the caller's link.

#include <string>
#include <vector>

#include "global/layout.hpp"
#include "transfer/wire/frames.hpp"

namespace farpoint::global::detail {

using farpoint::detail::Bytes;

/// A home lets a caller use its cached blocks for this long after each fetch.
inline constexpr Duration lease_time = std::chrono::milliseconds(200);
/// The most data in one message.
inline constexpr std::size_t longest_write = std::size_t{16} << 10U;
/// The most lines in one request for a lock.
inline constexpr std::uint64_t lock_window = 1024;

enum class Verb : std::uint8_t {
  // From the caller. These have an `id`, which the answer repeats.
  fetch = 1,  // `count` bytes of one block. With `flag`, the caller wants to cache the block.
  write,      // The data follows.
  atomic,     // `count` is the width, `flag` the AtomicOp, and `value` and `expected` the operands.
  begin_put,  // Asks to write `count` bytes with a put of its own.
  lock,       // `count` lines from line `offset` on. `flag` is the LockKind, and `value` the
              // members whose holds it may take over.
  unlock,     // Releases or withdraws the `lock` whose id is `value`. With `flag`, its lines are
              // still to be recovered, if it took any over.
  unlock_words,  // Releases lines that it had locked through its mapping. `flag` is the LockKind.
  expel,         // The member `value` has lost its locks, so it must not write any more.
  heap,          // `flag` is the HeapOp, on the block at line `offset`. The caller has had the
                 // answers to all of these whose id is below `expected`.
  ping,

  // From the caller, without an answer of their own.
  hello,        // Starts a session. The caller has dropped all its blocks of this home.
  end_put,      // `value` is the id of the `begin_put`.
  evicted,      // It has dropped the block at `offset`.
  invalidated,  // Answers `invalidate`. `flag` says that the block had been of use.
  words_freed,  // It has unlocked lines through its mapping, for which others wait.

  // From the home.
  welcome,
  answer,  // `code` is an errc. A fetch has its data behind it, and `flag` if that is the block.
           // An atomic has its result in `value`, and a lock its LockOutcome in `flag`.
  invalidate,  // Drop the blocks of `count` bytes. `id` numbers these within the home.
  expelled,

  leave,  // From either side.
};

/// Each returns the block's length in lines as it was, or 0 if there is no such block.
enum class HeapOp : std::uint8_t {
  allocate,  // Makes a block of `count` lines and returns that number, or 0 if one is in use.
  measure,
  extend,  // Merges a block of `value` lines and the caller's next one into `count` lines, or else
           // frees that next one.
  shrink,  // To `count` lines. It has a deadline, as a write has.
  free,
};

enum class LockKind : std::uint8_t { exclusive, shared, try_exclusive, try_shared };
constexpr bool is_shared(LockKind kind) {
  return kind == LockKind::shared || kind == LockKind::try_shared;
}

enum class LockOutcome : std::uint8_t {
  granted,
  recovered,    // It was granted, and some line was taken over.
  busy,         // Only for a try.
  queued,       // Another answer follows.
  holder_lost,  // `value` is that member, and `offset` the line.
};

struct Message {
  Verb verb{};
  std::uint8_t flag = 0;
  std::uint16_t code = 0;
  std::uint32_t data_size = 0;
  std::uint64_t id = 0;
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
  std::uint64_t value = 0;
  std::uint64_t expected = 0;
  /// By the home's clock. From the home, it is when the message was made. From a caller, it is the
  /// time from which a write must not take effect, since the caller may have reported it as failed.
  Duration time{};
};

inline Message heap_request(HeapOp op, std::uint64_t line, std::uint64_t count = 1,
                            std::uint64_t value = 0) {
  return {.verb = Verb::heap,
          .flag = static_cast<std::uint8_t>(op),
          .offset = line,
          .count = count,
          .value = value};
}

/// The messages that wait to be sent in one stream, cut into frames.
class Outgoing {
 public:
  bool empty() const { return frames_.empty(); }
  bool has_full_frame() const { return frames_.size() > 1; }

  /// Returns the place for the `size` bytes of data that follow the message.
  std::byte* add(Message message, std::size_t size = 0) {
    message.data_size = static_cast<std::uint32_t>(size);
    if (frames_.empty() || frames_.back().size() + sizeof message + size > 2 * longest_write)
      frames_.emplace_back();
    std::string& frame = frames_.back();
    frame += farpoint::detail::text_of(farpoint::detail::bytes_of(message));
    frame.resize(frame.size() + size);
    return reinterpret_cast<std::byte*>(frame.data() + frame.size() - size);
  }

  std::vector<std::string> take() { return std::exchange(frames_, {}); }

 private:
  std::vector<std::string> frames_;
};

/// Calls `visit(message, data)` for each message of a frame, and ignores a damaged rest.
template <class Visit>
void for_each_message(Bytes frame, Visit visit) {
  while (const auto message = farpoint::detail::take<Message>(frame)) {
    if (message->data_size > frame.size()) return;
    visit(*message, frame.first(message->data_size));
    frame = frame.subspan(message->data_size);
  }
}

}  // namespace farpoint::global::detail
