#pragma once

#include <bit>
#include <concepts>
#include <memory>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "farpoint/base/error.hpp"
#include "farpoint/base/time.hpp"
#include "farpoint/global/ptr.hpp"
#include "farpoint/transfer/types.hpp"

namespace farpoint::global {
namespace detail {
struct HandleCore;
class RangeLock;
enum class LockMode { lock, try_lock, lock_shared, try_lock_shared, recover };
using farpoint::detail::AtomicOp;
}  // namespace detail

/// A type that can be stored in global memory.
template <class T>
concept Storable = std::is_trivially_copyable_v<T>;

/// A type that atomics work on: an integer of 32 or 64 bits, or a `Ptr`.
template <class T>
concept Atom = std::has_unique_object_representations_v<T> && (sizeof(T) == 4 || sizeof(T) == 8);

/// Several pointers of one type, such as a `std::vector<Ptr<T>>`.
template <class R>
concept Pointers =
    std::ranges::sized_range<R> && std::derived_from<std::ranges::range_value_t<R>, Address>;

/// Chooses the member that holds a new block. By default it is the calling member. If the chosen
/// member is full, the block goes to the next member that has room.
struct Placement {
  Member home = 0;
  /// Places the block at the same member as this address, and after it if there is room.
  Address near{};
  /// This must be a power of two. A block is always aligned for its type, and to 64 bytes.
  std::size_t alignment = 1;
};

struct WaitOptions {
  Duration timeout = std::chrono::seconds(30);
};

/// Holds a locked range until it is destroyed. Use it only on the thread that uses its Handle.
class FARPOINT_API Lock {
 public:
  Lock();
  Lock(Lock&& other) noexcept;
  Lock& operator=(Lock&& other) noexcept;
  /// Unlocks, and logs a failure instead of throwing it.
  ~Lock();

  explicit operator bool() const { return range_ != nullptr; }
  /// Returns true if `Handle::recover` took the lock from a dead member, whose writes under the
  /// lock may have arrived only in part.
  bool recovered() const;
  /// Runs an `mfence` and releases the lock. The lock is released even if the fence throws.
  void unlock();

 private:
  friend class Handle;
  std::unique_ptr<detail::RangeLock> range_;
};

/// A thread's access to a Space. Fences order the operations of one Handle, and only one thread may
/// use it at a time. The destructor waits for its outstanding writes.
///
/// Failures are thrown as `Error`: `peer_lost` for the memory of a member that died or left,
/// `timed_out` for one that does not answer, whose memory can be used again once it does, and
/// `out_of_bounds` for an address outside the heaps.
class FARPOINT_API Handle {
 public:
  Handle() = default;
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&&) noexcept = default;

  /// Allocates `count` zeroed objects. Throws `resource_limit` if no member has room.
  template <Storable T>
  Ptr<T> allocate(std::size_t count, const Placement& placement = {}) {
    return Ptr<T>(allocate_block({count, sizeof(T)}, alignof(T), placement));
  }
  /// Runs an `mfence` and frees a block that any member allocated. A null pointer is ignored. Any
  /// other address, including a block that is already free, throws `invalid_argument`. If the
  /// fence throws, nothing is freed. If the home is silent, this returns after the node's timeout,
  /// and the block is freed once the home answers.
  void free(Address block);

  /// Runs an `mfence` and gives a block room for `count` objects, in its place if it can. It keeps
  /// the objects that still fit, and new ones are zeroed. If it moves, the old block is freed. If
  /// there is no room it throws `resource_limit`, and the block stays as it was. After
  /// `timed_out` it is where it was, with the old size or the new one.
  template <Storable T>
  [[nodiscard]] Ptr<T> reallocate(Ptr<T> block, std::size_t count) {
    return Ptr<T>(reallocate_block(block, {count, sizeof(T)}, alignof(T)));
  }

  /// Runs an `mfence` and gives `root` a permanent name that every member can `find`. Throws
  /// `name_taken` if the name already refers to another address.
  void publish(std::string_view name, Address root);
  /// Waits until a member has published `name`. Throws `not_found` after the timeout.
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
  /// Reads one value for each pointer, in one round trip to all their homes at once. These reads
  /// take effect in any order among themselves.
  template <Pointers R>
  void read_many(const R& from, std::span<typename std::ranges::range_value_t<R>::Element> into) {
    static_assert(Storable<typename decltype(into)::value_type>);
    read_each(addresses(from), sizeof into[0], std::as_writable_bytes(into));
  }

  /// Returns a plain pointer to `count` objects whose home is this member, and else null. It stays
  /// valid while the member does. Reading through it is like `read`, but C++'s rules on races hold.
  template <Storable T>
  const T* local(Ptr<T> at, std::size_t count = 1) {
    return reinterpret_cast<const T*>(local_bytes(at, {count, sizeof(T)}, Access::read_only));
  }
  /// The same for writing. It is null unless every member maps this one's heap, since such a write
  /// cannot reach a cache.
  template <Storable T>
  T* local_writable(Ptr<T> at, std::size_t count = 1) {
    return reinterpret_cast<T*>(local_bytes(at, {count, sizeof(T)}, Access::read_write));
  }

  /// Starts a write without waiting for it to arrive. The source may be reused at once. A failure
  /// is thrown here or by the next fence.
  template <Storable T>
  void write(Ptr<T> to, const std::type_identity_t<T>& value) {
    write_bytes(to, std::as_bytes(std::span(&value, 1)));
  }
  template <Storable T>
  void write(Ptr<T> to, std::span<const std::type_identity_t<T>> from) {
    write_bytes(to, std::as_bytes(from));
  }

  /// Every atomic waits for its result and returns the previous value. An atomic is not a fence.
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

  /// Runs an `mfence` and locks `count` objects, rounded out to whole 64-byte lines. Throws
  /// `timed_out` after the timeout, or 250 ms later if a member is silent, and `peer_lost` if a
  /// dead member holds part of the range. Locks are not recursive.
  template <class T>
  [[nodiscard]] Lock lock(Ptr<T> at, std::size_t count = 1, const WaitOptions& options = {}) {
    return lock_range(detail::LockMode::lock, at, {count, sizeof(T)}, options);
  }
  template <class T>
  [[nodiscard]] Lock lock_shared(Ptr<T> at, std::size_t count = 1,
                                 const WaitOptions& options = {}) {
    return lock_range(detail::LockMode::lock_shared, at, {count, sizeof(T)}, options);
  }
  /// The `try_` forms return an empty Lock instead of waiting.
  template <class T>
  [[nodiscard]] Lock try_lock(Ptr<T> at, std::size_t count = 1) {
    return lock_range(detail::LockMode::try_lock, at, {count, sizeof(T)}, {});
  }
  template <class T>
  [[nodiscard]] Lock try_lock_shared(Ptr<T> at, std::size_t count = 1) {
    return lock_range(detail::LockMode::try_lock_shared, at, {count, sizeof(T)}, {});
  }
  /// Works like `lock`, but also takes over the locks that dead members hold.
  template <class T>
  [[nodiscard]] Lock recover(Ptr<T> at, std::size_t count = 1, const WaitOptions& options = {}) {
    return lock_range(detail::LockMode::recover, at, {count, sizeof(T)}, options);
  }

  /// Locks one object for each pointer, in one round trip to all their homes if none is busy. Calls
  /// cannot deadlock, whatever the order of their pointers, and a pointer may come twice.
  template <Pointers R>
  [[nodiscard]] Lock lock_many(const R& pointers, const WaitOptions& options = {}) {
    return lock_ranges(detail::LockMode::lock, addresses(pointers), one_of<R>(), options);
  }
  template <Pointers R>
  [[nodiscard]] Lock lock_many_shared(const R& pointers, const WaitOptions& options = {}) {
    return lock_ranges(detail::LockMode::lock_shared, addresses(pointers), one_of<R>(), options);
  }

 private:
  friend class Map;
  friend class Space;
  struct Extent {
    std::size_t count;
    std::size_t size;
    /// Returns UINT64_MAX on overflow, so that a bounds check fails.
    std::uint64_t bytes() const { return count > UINT64_MAX / size ? UINT64_MAX : count * size; }
  };

  template <class R>
  static std::vector<Address> addresses(const R& pointers) {
    return {std::ranges::begin(pointers), std::ranges::end(pointers)};
  }
  template <class R>
  static Extent one_of() {
    return {1, sizeof(typename std::ranges::range_value_t<R>::Element)};
  }

  template <class T>
  T atomic(detail::AtomicOp op, Ptr<T> at, T value, T expected = {}) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    return std::bit_cast<T>(static_cast<Bits>(
        apply(op, at, sizeof(T), std::bit_cast<Bits>(value), std::bit_cast<Bits>(expected))));
  }
  std::uint64_t apply(detail::AtomicOp op, Address at, std::size_t size, std::uint64_t value,
                      std::uint64_t expected);
  Address allocate_block(Extent extent, std::size_t alignment, const Placement& placement);
  Address reallocate_block(Address block, Extent extent, std::size_t alignment);
  Address find_root(std::string_view name, const WaitOptions& options);
  void read_bytes(Address from, std::span<std::byte> into);
  void read_each(std::span<const Address> from, std::size_t size, std::span<std::byte> into);
  std::byte* local_bytes(Address at, Extent extent, Access access);
  void write_bytes(Address to, std::span<const std::byte> from);
  Lock lock_range(detail::LockMode mode, Address at, Extent extent, const WaitOptions& options) {
    return lock_ranges(mode, {&at, 1}, extent, options);
  }
  Lock lock_ranges(detail::LockMode mode, std::span<const Address> starts, Extent extent,
                   const WaitOptions& options);

  std::shared_ptr<detail::HandleCore> core_;
};

}  // namespace farpoint::global
