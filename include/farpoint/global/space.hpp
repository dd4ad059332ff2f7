#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "farpoint/global/handle.hpp"
#include "farpoint/node/node.hpp"

namespace farpoint::global {
namespace detail {
class SpaceCore;
}

/// A call that exceeds one of these limits fails with `too_large`.
namespace limits {
inline constexpr Member members = 48;
inline constexpr std::uint64_t bytes = std::uint64_t{128} << 30U;
inline constexpr std::size_t name_size = 200;
inline constexpr std::size_t alignment = 4096;
inline constexpr std::size_t roots = 1024;
}  // namespace limits

/// All members must join with the same `name`, `members` and `bytes`.
struct SpaceOptions {
  /// `Space::join` copies the name.
  std::string_view name{};
  Member members = 0;
  /// The size of each member's heap. It is rounded up to a multiple of 4 KiB.
  std::uint64_t bytes = 0;
  /// The timeout of each step of joining. The default is the node's timeout.
  std::optional<Duration> timeout{};
  /// The most memory for this member's copies of heaps that it does not map. 0 turns the cache off.
  /// Members may differ in this.
  std::uint64_t cache_bytes = std::uint64_t{64} << 20U;
};

/// One member's use of its cache, in blocks of 512 bytes.
struct SpaceStats {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t invalidations = 0;  ///< Cached blocks that another member's write has taken away.
  std::uint64_t evictions = 0;
};

/// This node's membership of a shared heap. It is thread-safe, and copies share one membership. The
/// member leaves when its last Space, Handle and Lock are destroyed, and its part of the heap then
/// becomes unreachable.
class FARPOINT_API Space {
 public:
  Space() = default;

  /// The request completes when all members have joined. Dropping it cancels the join, unless it
  /// has a continuation.
  static Request<Space> join(const Node& node, const SpaceOptions& options);

  /// Members are numbered from 1, in the order of their nodes' names.
  Member self() const;
  Member members() const;
  Handle handle() const;
  SpaceStats stats() const;

 private:
  explicit Space(std::shared_ptr<detail::SpaceCore> core) : core_(std::move(core)) {}

  std::shared_ptr<detail::SpaceCore> core_;
};

}  // namespace farpoint::global
