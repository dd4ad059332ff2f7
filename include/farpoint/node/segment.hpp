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

// Like Node and Endpoint, these are thread-safe handles. Copies share one object, which keeps its
// node alive. A call on an empty or moved-from handle throws `invalid_argument`.

/// Memory that peers may open. Dropping the last handle withdraws it; for borrowed memory with no
/// keep-alive that blocks until no peer can touch it.
class FARPOINT_API Segment {
 public:
  Segment() = default;

  const std::string& name() const;
  /// Valid for as long as a handle lives, after `withdraw` too.
  std::span<std::byte> bytes() const;

  /// Lets peers open a hidden segment. Ends when the store lists it, unless it is unlisted.
  Request<> publish(const OperationOptions& options = {}) const;
  /// Frees the name at once, and succeeds when no peer touches the memory any more. After
  /// `timed_out` the memory is held until the silent importer answers or dies; call again to wait
  /// on.
  Request<> withdraw(const OperationOptions& options = {}) const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::SegmentHandle> handle_;
};

/// Local memory, registered for transfers and not published. It borrows the bytes.
class FARPOINT_API Memory {
 public:
  Memory() = default;

  std::span<std::byte> bytes() const;
  const std::string& location() const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::MemoryHandle> handle_;
};

/// A place in a remote segment. The operation that uses it checks it.
class RemoteAddress {
 public:
  RemoteAddress() = default;
  std::uint64_t offset() const { return offset_; }

 private:
  friend detail::Handles;
  std::shared_ptr<detail::RemoteHandle> handle_;
  std::uint64_t offset_ = 0;
};

/// A peer's segment, for use with any Endpoint on the link that opened it.
class FARPOINT_API RemoteSegment {
 public:
  RemoteSegment() = default;

  RemoteAddress at(std::uint64_t offset) const;
  const std::string& name() const;
  std::uint64_t size() const;
  Access access() const;
  Path path() const;
  /// The route from local memory at `location`; `*` is anywhere.
  Route route(std::string_view location = "*") const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::RemoteHandle> handle_;
};

}  // namespace farpoint
