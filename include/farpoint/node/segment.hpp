#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "farpoint/node/options.hpp"
#include "farpoint/transfer/request.hpp"

namespace farpoint {
namespace detail {
struct Handles;
struct SegmentHandle;
struct MemoryHandle;
struct RemoteHandle;
}  // namespace detail

// Like Node and Endpoint, these classes are thread-safe handles. Copies share one object, which
// keeps its node alive. A call on an empty or moved-from handle throws `invalid_argument`.

/// A named range of this node's memory that peers can open. Destroying the last handle withdraws
/// it. For memory from `Node::expose` with no `keep_alive`, that destructor blocks until no peer
/// can access the memory.
class FARPOINT_API Segment {
 public:
  Segment() = default;

  const std::string& name() const;
  /// The memory stays valid for as long as a handle exists, even after `withdraw`.
  std::span<std::byte> bytes() const;

  /// Lets peers open a hidden segment. The request ends when the store has the segment's record, or
  /// at once if the segment is unlisted. It fails with `withdrawn` after `withdraw`.
  Request<> publish(const OperationOptions& options = {}) const;
  /// Revokes the peers' access. The name can be reused at once, and the request succeeds when no
  /// peer can access the memory any more. If a peer does not answer, the request fails with
  /// `timed_out` and the memory stays in use until that peer answers or dies. Call again to go on
  /// waiting.
  Request<> withdraw(const OperationOptions& options = {}) const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::SegmentHandle> handle_;
};

/// A local buffer that is registered for transfers, and that peers cannot open. It does not own the
/// memory, which must outlive it.
class FARPOINT_API Memory {
 public:
  Memory() = default;

  std::span<std::byte> bytes() const;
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
/// failed, connect and open the segment again.
class FARPOINT_API RemoteSegment {
 public:
  RemoteSegment() = default;

  RemoteAddress at(std::uint64_t offset) const;
  const std::string& name() const;
  std::uint64_t size() const;
  Access access() const;
  Path path() const;
  /// Returns the path, transport and NICs that a transfer would use from local memory at
  /// `location`, such as `cpu:0`. `*` stands for memory whose location is not known.
  Route route(std::string_view location = "*") const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::RemoteHandle> handle_;
};

}  // namespace farpoint
