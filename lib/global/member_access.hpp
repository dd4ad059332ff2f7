#pragma once

#include <deque>

#include "global/space.hpp"

namespace farpoint::global::detail {

using farpoint::detail::Direction;
using farpoint::detail::Operands;

/// What one Handle's accesses to all members share.
struct HandleState {
  std::uint64_t reads = 0;   // Its reads and atomics so far.
  bool has_pointer = false;  // It may also read through a plain pointer, which nothing counts.
  Address last_block;        // That of its last read that could be cached.
  Duration poll_until{};
  Duration next_poll{};
  ReadCounts counts;
};

/// One Handle's access to one member's segment. It touches the memory itself where that is local or
/// mapped, and otherwise uses the cache and calls the home. It buffers the writes that it sends,
/// and keeps operations on the same bytes in order. The caller checks the offsets.
class MemberAccess {
 public:
  /// Reads that have been started at one member, and must be finished before their buffers go.
  struct Reads {
    std::vector<std::shared_ptr<Call>> calls;
    Request<> get;
    std::vector<std::pair<std::uint64_t, std::span<std::byte>>> long_ones;
  };

  MemberAccess(SpaceCore& space, Member member, HandleState& handle);

  Member member() const { return member_; }

  void read(std::uint64_t offset, std::span<std::byte> into) {
    if (writes_.empty() && read_at_once(offset, into)) return;
    Reads reads;
    add_read(offset, into, reads);
    start(reads);
    if (auto error = finish(reads)) throw std::move(*error);
  }

  /// Reads at once what it can, and adds the rest to `reads`.
  void add_read(std::uint64_t offset, std::span<std::byte> into, Reads& reads);
  void start(Reads& reads);
  std::optional<Error> finish(Reads& reads);
  /// Reads words of the tables, which atomics may be changing.
  void read_words(std::uint64_t offset, std::span<std::uint64_t> into);

  void write(std::uint64_t offset, std::span<const std::byte> from) {
    if (local_ != nullptr && writes_.empty() && state_of(local_) == 0)
      return farpoint::detail::write_segment(local_ + offset, from.data(), from.size());
    write_with_care(offset, from);
  }
  /// The zeros are visible to all members when this returns. If it throws, none is in flight.
  void zero(std::uint64_t offset, std::uint64_t size);
  bool has_writes() const { return !writes_.empty(); }
  /// Returns whether the buffered writes have ended by then. Their failures are left for `flush`.
  bool await_writes(Deadline until) const;
  /// Waits for the buffered writes, and returns the first failure since the last call.
  std::optional<Error> flush() {
    while (!writes_.empty()) retire_oldest();
    return failure_ ? std::exchange(failure_, std::nullopt) : std::nullopt;
  }

  std::uint64_t apply(std::uint64_t offset, const Operands& operands);
  template <Word T>
  T apply(AtomicOp op, std::uint64_t offset, T value, T expected = 0) {
    return static_cast<T>(apply(offset, {value, expected, op, sizeof(T)}));
  }

  /// Calls `use` with the segment's memory and returns true, if that is local or mapped.
  template <class Use>
  bool with_memory(Direction direction, std::size_t bytes, Use use) const {
    if (local_ != nullptr) {
      use(local_);
      return true;
    }
    if (mapped_ == nullptr) return false;
    farpoint::detail::Gate::Pass pass(mapped_->gate, direction, 1);
    if (!pass || !mapped_->arena->owner_lives()) return false;
    pass.bytes = bytes;
    use(mapped_->mapped);
    return true;
  }
  bool expelled(std::byte* memory) const {
    return (state_of(memory) & member_bit(space_.self)) != 0;
  }
  /// Returns the segment's state word. Throws if that says that this member has been expelled.
  std::uint64_t checked_state(std::byte* memory) const;

  std::shared_ptr<Call> submit(const Message& request, Duration patience = {});
  /// Throws the call's failure.
  const Message& wait(Call& call) const;

  /// The line at which the allocator starts its search.
  std::uint64_t cursor = 0;

 private:
  /// A write that may not have taken effect yet.
  struct Write {
    std::shared_ptr<Call> call;
    std::uint64_t offset;
    std::uint64_t size;
    std::uint64_t reads;
  };

  std::uint64_t state_of(std::byte* memory) const {
    return farpoint::detail::word_at<std::uint64_t>(memory + state_offset_)
        .load(std::memory_order_relaxed);
  }

  bool read_at_once(std::uint64_t offset, std::span<std::byte> into) {
    ++handle_.reads;
    if (session_ != nullptr)
      return offset % block_size + into.size() <= block_size && read_cached(offset, into);
    return with_memory(Direction::get, into.size(), [&](const std::byte* memory) {
      farpoint::detail::read_segment(into.data(), memory + offset, into.size());
      std::atomic_thread_fence(std::memory_order_acquire);
    });
  }

  bool read_cached(std::uint64_t offset, std::span<std::byte> into) {
    const Address block(member_, offset / block_size);
    const Duration lease_end = session_->lease_end();
    if (!cache_.read({member_, offset}, into, std::exchange(handle_.last_block, block) != block))
      return false;
    const Duration now = boot_time();
    if (now >= lease_end) return false;
    ReadCounts::add(handle_.counts.hits);
    if (now < handle_.poll_until && now >= handle_.next_poll) poll(now);
    return true;
  }

  void poll(Duration now);
  void write_with_care(std::uint64_t offset, std::span<const std::byte> from);
  /// Returns how many bytes it could write without the home.
  std::size_t write_to_memory(std::byte* memory, std::uint64_t offset,
                              std::span<const std::byte> from) const;
  void buffer(Verb verb, std::uint64_t offset, std::span<const std::byte> from);
  const Write* latest_write_to(std::uint64_t offset, std::uint64_t size) const;
  bool read_from_buffer(std::uint64_t offset, std::span<std::byte> into);
  void retire_oldest();
  void take_current_link();
  void await_link();

  SpaceCore& space_;
  HandleState& handle_;
  const Member member_;
  const std::uint64_t state_offset_;
  const Cache& cache_;
  std::byte* local_ = nullptr;
  farpoint::detail::Import* mapped_ = nullptr;
  const Session* session_ = nullptr;  // Set if this member's blocks may be cached.
  Endpoint ep_;
  RemoteSegment segment_;

  std::deque<Write> writes_;
  std::uint64_t buffered_ = 0;
  // All of `writes_` lie between these offsets, so a sequential writer needs no search.
  std::uint64_t low_ = UINT64_MAX;
  std::uint64_t high_ = 0;
  std::optional<Error> failure_;
};

}  // namespace farpoint::global::detail
