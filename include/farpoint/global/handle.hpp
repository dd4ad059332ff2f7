#pragma once

#include <bit>
#include <concepts>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

#include "farpoint/base/error.hpp"
#include "farpoint/base/time.hpp"
#include "farpoint/global/ptr.hpp"
#include "farpoint/transfer/types.hpp"

namespace farpoint::global {
namespace detail {
struct HandleCore;
class Claim;
enum class Intent { lock, try_lock, lock_shared, try_lock_shared, recover };
using farpoint::detail::AtomicOp;
}  // namespace detail

/// What global memory holds.
template <class T>
concept Storable = std::is_trivially_copyable_v<T>;

/// What atomics work on: integers of 32 and 64 bits, and `Ptr`.
template <class T>
concept Atom = std::has_unique_object_representations_v<T> && (sizeof(T) == 4 || sizeof(T) == 8);

/// With neither `home` nor `near`, the block goes to this member. If that member is full it goes to
/// the next one that has room.
struct Placement {
  Member home = 0;
  /// At this address's member, in the first free place behind it if there is one.
  Address near{};
  /// A power of two. A block is always aligned for its type, and to 64 bytes.
  std::size_t alignment = 1;
};

struct WaitOptions {
  Duration timeout = std::chrono::seconds(30);
};

/// Holds a range until it is destroyed. It belongs to its Handle's thread.
class FARPOINT_API Lock {
 public:
  Lock();
  Lock(Lock&& other) noexcept;
  Lock& operator=(Lock&& other) noexcept;
  /// As `unlock`, but it logs a failure.
  ~Lock();

  explicit operator bool() const { return claim_ != nullptr; }
  /// Whether `Handle::recover` took it from a dead holder, whose work may be half done.
  bool recovered() const;
  /// An `mfence`, and then the release, which happens even if the fence throws.
  void unlock();

 private:
  friend class Handle;
  std::unique_ptr<detail::Claim> claim_;
};

/// One order of operations on a Space, for one thread at a time. Failures are thrown as `Error`:
/// `peer_lost` for the memory of a member that died or left, and `out_of_bounds` for an address
/// outside the heaps. Destroying it waits for its writes.
class FARPOINT_API Handle {
 public:
  Handle() = default;
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&&) noexcept = default;

  /// Zeroed. Throws `resource_limit` when no member has room.
  template <Storable T>
  Ptr<T> allocate(std::size_t count, const Placement& placement = {}) {
    return Ptr<T>(allocate_block({count, sizeof(T)}, alignof(T), placement));
  }
  /// Takes what `allocate` gave any member, or null, and implies an `mfence`. Anything else,
  /// a block that is already free included, throws `invalid_argument` and changes nothing.
  void free(Address block);

  /// Names `root` for good, after an `mfence`. Throws `name_taken` if the name has another root.
  void publish(std::string_view name, Address root);
  /// Waits for the name to be published, and throws `not_found` at the deadline.
  template <class T>
  Ptr<T> find(std::string_view name, const WaitOptions& options = {}) {
    return Ptr<T>(find_root(name, options));
  }

  template <Storable T>
  T read(Ptr<T> from) {
    struct {
      std::byte bytes[sizeof(T)];
    } value;
    read_bytes(from, value.bytes);
    return std::bit_cast<T>(value);
  }
  template <Storable T>
  void read(Ptr<T> from, std::span<std::type_identity_t<T>> into) {
    read_bytes(from, std::as_writable_bytes(into));
  }
  /// Does not wait, and the source is free at once. A failure may come from the next fence.
  template <Storable T>
  void write(Ptr<T> to, const std::type_identity_t<T>& value) {
    write_bytes(to, std::as_bytes(std::span(&value, 1)));
  }
  template <Storable T>
  void write(Ptr<T> to, std::span<const std::type_identity_t<T>> from) {
    write_bytes(to, std::as_bytes(from));
  }

  /// Each atomic waits, and gives the earlier value. None is a fence.
  template <Atom T>
    requires std::integral<T>
  T fetch_add(Ptr<T> at, std::type_identity_t<T> value) {
    return atomic(detail::AtomicOp::add, at, value);
  }
  template <Atom T>
    requires std::integral<T>
  T fetch_and(Ptr<T> at, std::type_identity_t<T> value) {
    return atomic(detail::AtomicOp::bit_and, at, value);
  }
  template <Atom T>
    requires std::integral<T>
  T fetch_or(Ptr<T> at, std::type_identity_t<T> value) {
    return atomic(detail::AtomicOp::bit_or, at, value);
  }
  template <Atom T>
    requires std::integral<T>
  T fetch_xor(Ptr<T> at, std::type_identity_t<T> value) {
    return atomic(detail::AtomicOp::bit_xor, at, value);
  }
  template <Atom T>
  T swap(Ptr<T> at, std::type_identity_t<T> value) {
    return atomic(detail::AtomicOp::swap, at, value);
  }
  template <Atom T>
  T compare_swap(Ptr<T> at, std::type_identity_t<T> expected, std::type_identity_t<T> desired) {
    return atomic(detail::AtomicOp::compare_swap, at, desired, expected);
  }

  /// Every earlier write of this handle is visible before any later read or write takes effect.
  void mfence();
  /// Every earlier write of this handle is visible before any later write is.
  void sfence();

  /// Locks `count` objects, widened to whole lines of 64 bytes, after an `mfence`. Throws
  /// `timed_out` at the deadline, and `peer_lost` if a dead member holds a part. Not recursive.
  template <class T>
  [[nodiscard]] Lock lock(Ptr<T> at, std::size_t count = 1, const WaitOptions& options = {}) {
    return lock_range(detail::Intent::lock, at, {count, sizeof(T)}, options);
  }
  template <class T>
  [[nodiscard]] Lock lock_shared(Ptr<T> at, std::size_t count = 1,
                                 const WaitOptions& options = {}) {
    return lock_range(detail::Intent::lock_shared, at, {count, sizeof(T)}, options);
  }
  /// These two give an empty Lock where the others would wait.
  template <class T>
  [[nodiscard]] Lock try_lock(Ptr<T> at, std::size_t count = 1) {
    return lock_range(detail::Intent::try_lock, at, {count, sizeof(T)}, {});
  }
  template <class T>
  [[nodiscard]] Lock try_lock_shared(Ptr<T> at, std::size_t count = 1) {
    return lock_range(detail::Intent::try_lock_shared, at, {count, sizeof(T)}, {});
  }
  /// As `lock`, but it takes over what dead members hold.
  template <class T>
  [[nodiscard]] Lock recover(Ptr<T> at, std::size_t count = 1, const WaitOptions& options = {}) {
    return lock_range(detail::Intent::recover, at, {count, sizeof(T)}, options);
  }

 private:
  friend class Space;
  struct Extent {
    std::size_t count;
    std::size_t size;
    /// Saturates.
    std::uint64_t bytes() const { return count > UINT64_MAX / size ? UINT64_MAX : count * size; }
  };

  template <class T>
  T atomic(detail::AtomicOp op, Ptr<T> at, T value, T expected = {}) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    return std::bit_cast<T>(static_cast<Bits>(
        apply(op, at, sizeof(T), std::bit_cast<Bits>(value), std::bit_cast<Bits>(expected))));
  }
  std::uint64_t apply(detail::AtomicOp op, Address at, std::size_t size, std::uint64_t value,
                      std::uint64_t expected);
  Address allocate_block(Extent extent, std::size_t alignment, const Placement& placement);
  Address find_root(std::string_view name, const WaitOptions& options);
  void read_bytes(Address from, std::span<std::byte> into);
  void write_bytes(Address to, std::span<const std::byte> from);
  Lock lock_range(detail::Intent intent, Address at, Extent extent, const WaitOptions& options);

  std::shared_ptr<detail::HandleCore> core_;
};

}  // namespace farpoint::global
