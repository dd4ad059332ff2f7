#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace farpoint::device {

struct Copy {
  std::byte* to;
  const std::byte* from;
  std::size_t size;
};

/// Returns how many copies from the start have one size and lie at one distance from each other on
/// each side, so that a 2-D copy can make them all.
std::size_t evenly_spaced(std::span<const Copy> copies);

/// A point in a stream's work.
class Event {
 public:
  /// Borrows one of the program's events.
  static Event borrow(void* event);
  /// Marks what has been queued so far on one of the program's streams.
  static Event after_stream(void* stream);

  /// Whether the work before it has ended. It throws if that has failed.
  bool done() const;

 private:
  friend class Stream;
  /// Makes an event in the current context.
  static Event make();

  std::shared_ptr<void> native_;
};

/// A stream of Farpoint's own, which waits for no other. Only one thread may use it at a time, and
/// that thread needs a `UseDevice` for its GPU. A failure is thrown as `io_error`.
class Stream {
 public:
  explicit Stream(int ordinal);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  /// Starts the copies, in as few calls as the driver allows. They may be made in any order. If
  /// this throws, some may have started.
  void copy(std::span<const Copy> copies);
  void clear(std::span<std::byte> bytes);
  Event record();
  void synchronize();

 private:
  bool copy_as_batch(std::span<const Copy> copies);

  const int ordinal_;
  void* native_ = nullptr;
  std::vector<Event> events_;  // Those that nobody else holds are recorded again.
};

}  // namespace farpoint::device
