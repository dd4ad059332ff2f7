#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "farpoint/node/grant.hpp"

namespace farpoint {
namespace detail {
struct Handles;
struct SegmentHandle;
struct MemoryHandle;
struct RemoteHandle;
}  // namespace detail

// Like Node and Endpoint, these classes are thread-safe handles. Copies share one object, which
// keeps its node alive. A call on an empty or moved-from handle throws `invalid_argument`.

/// Named memory of this node that peers can open. It has one or more regions, through which its
/// offsets run in order. Destroying the last handle withdraws it. For memory from `Node::expose`
/// with no `keep_alive`, that destructor blocks until no peer can access the memory.
class FARPOINT_API Segment {
 public:
  Segment() = default;

  const std::string& name() const;
  const std::string& metadata() const;
  /// The memory stays valid for as long as a handle exists, even after `withdraw`. `bytes` throws
  /// `invalid_argument` if there are several regions.
  std::span<std::byte> bytes() const;
  std::span<const std::span<std::byte>> regions() const;
  /// The size of all regions together.
  std::uint64_t size() const;

  /// Makes a grant for this segment. Throws `withdrawn` after `withdraw`, which also revokes all of
  /// its grants.
  [[nodiscard]] Grant grant() const;

  /// Lets peers open a hidden segment. The request ends when the store has the segment's record, or
  /// at once if the segment is unlisted. It fails with `withdrawn` after `withdraw`.
  Request<> publish(const OperationOptions& options = {}) const;
  /// Revokes the peers' access. The name can be reused at once, and the request succeeds when no
  /// peer can access the memory any more. If a peer does not answer, the request fails with
  /// `timed_out` and the memory stays in use until that peer answers or dies. Call again to go on
  /// waiting.
  [[nodiscard]] Request<> withdraw(const OperationOptions& options = {}) const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::SegmentHandle> handle_;
};

/// Local memory of one or more regions that is registered for transfers, and that peers cannot
/// open. It does not own the memory, which must outlive it.
class FARPOINT_API Memory {
 public:
  Memory() = default;
  /// A segment can be the local side of a transfer too. The Memory keeps it alive, and a batch or a
  /// transfer keeps the memory that it owns. A get into a read-only segment is refused.
  Memory(const Segment& segment);

  /// Throws `invalid_argument` if there are several regions.
  std::span<std::byte> bytes() const;
  std::span<const std::span<std::byte>> regions() const;
  std::uint64_t size() const;
  /// The location of its first region.
  const std::string& location() const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::MemoryHandle> handle_;
};

/// An offset in a remote segment, made by `RemoteSegment::at`. The operation that uses it checks
/// the bounds.
class RemoteAddress {
 public:
  RemoteAddress() = default;
  std::uint64_t offset() const { return offset_; }

 private:
  friend detail::Handles;
  std::shared_ptr<detail::RemoteHandle> handle_;
  std::uint64_t offset_ = 0;
};

/// A peer's segment. Any Endpoint on the link that opened it can use it. After that link has
/// failed, connect and open the segment again. When its last handle, address, batch and transfer
/// are gone, it is unmapped here and released at its owner.
class FARPOINT_API RemoteSegment {
 public:
  RemoteSegment() = default;

  [[nodiscard]] RemoteAddress at(std::uint64_t offset) const;
  const std::string& name() const;
  const std::string& metadata() const;
  /// The size of all regions together.
  std::uint64_t size() const;
  std::span<const std::uint64_t> region_sizes() const;
  Access access() const;
  /// If its regions take different paths, this and `route` tell of the slowest.
  Path path() const;
  /// Returns the path, transport and NICs that a transfer would use from local memory at
  /// `location`, such as `cpu:0`. `*` stands for memory whose location is not known.
  Route route(std::string_view location = "*") const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::RemoteHandle> handle_;
};

}  // namespace farpoint
