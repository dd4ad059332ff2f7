#pragma once

#include <array>
#include <atomic>
#include <deque>

#include "global/space.hpp"
#include "transfer/memory/segment_access.hpp"

namespace farpoint::global::detail {

/// One Handle's access to one member's segment. It buffers remote writes, and keeps operations on
/// the same bytes in order. The caller checks the offsets.
class MemberAccess {
 public:
  /// `reads` counts the handle's reads and atomics at all members.
  MemberAccess(const SpaceCore& space, Member member, std::uint64_t& reads);
  MemberAccess(MemberAccess&&) = default;

  Member member() const { return member_; }

  void read(std::uint64_t offset, std::span<std::byte> into) {
    if (local_ != nullptr) {
      ++reads_;
      farpoint::detail::read_segment(into.data(), local_ + offset, into.size());
      std::atomic_thread_fence(std::memory_order_acquire);
    } else if (writes_.empty() || !read_from_buffer(offset, into)) {
      ++reads_;
      wait(ep_.get(into, segment_.at(offset)));
    }
  }

  void write(std::uint64_t offset, std::span<const std::byte> from) {
    if (local_ != nullptr) {
      farpoint::detail::write_segment(local_ + offset, from.data(), from.size());
    } else if (mapped_) {
      wait(ep_.put(from, segment_.at(offset)));  // This is a memcpy, so buffering gains nothing.
    } else {
      buffer(offset, from);
    }
  }

  /// Reads words that atomics may be changing.
  void read_words(std::uint64_t offset, std::span<std::uint64_t> into);
  /// The zeros are visible to all members when this returns.
  void zero(std::uint64_t offset, std::uint64_t size);

  template <Word T>
  Request<T> post(AtomicOp op, std::uint64_t offset, T value, T expected = 0);
  template <Word T>
  T apply(AtomicOp op, std::uint64_t offset, T value, T expected = 0) {
    return wait(post(op, offset, value, expected));
  }

  /// Waits for a request, and names the member in its error.
  template <class T>
  T wait(Request<T>&& request) const {
    try {
      return request.wait();
    } catch (const Error& error) {
      throw with_member_name(error);
    }
  }

  /// A flush has two halves, so that a fence can flush all members in parallel.
  void start_flush();
  std::optional<Error> finish_flush();

  /// The line at which the allocator starts its search.
  std::uint64_t cursor = 0;

 private:
  /// A write that may not have arrived yet, with the copy of its data that the put reads.
  struct Write {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::uint64_t reads = 0;
    Request<> put;
    std::array<std::byte, 32> small;
    std::unique_ptr<std::byte[]> large;

    std::byte* data() { return large ? large.get() : small.data(); }
  };

  Write* latest_write_to(std::uint64_t offset, std::uint64_t size);
  bool read_from_buffer(std::uint64_t offset, std::span<std::byte> into);
  void buffer(std::uint64_t offset, std::span<const std::byte> from);
  void retire_oldest();
  Error with_member_name(const Error& error) const;

  const SpaceCore& space_;
  const Member member_;
  std::uint64_t& reads_;
  std::byte* local_ = nullptr;
  Endpoint ep_;
  RemoteSegment segment_;
  bool mapped_ = false;

  std::deque<Write> writes_;
  std::uint64_t buffered_ = 0;
  // All of `writes_` lie between these offsets, so a sequential writer needs no search.
  std::uint64_t low_ = UINT64_MAX;
  std::uint64_t high_ = 0;
  bool unflushed_ = false;
  Request<> flush_;
};

}  // namespace farpoint::global::detail
