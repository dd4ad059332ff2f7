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

/// Input past one of these is refused at once with `too_large`.
namespace limits {
inline constexpr Member members = 48;
inline constexpr std::uint64_t bytes = std::uint64_t{128} << 30U;
inline constexpr std::size_t name_size = 200;
inline constexpr std::size_t alignment = 4096;
inline constexpr std::size_t roots = 1024;
}  // namespace limits

/// Every member gives the same name, count and size.
struct SpaceOptions {
  /// The call copies it.
  std::string_view name{};
  Member members = 0;
  /// The heap of each member, rounded up to 4 KiB.
  std::uint64_t bytes = 0;
  /// For each step of joining, in place of the node's timeout.
  std::optional<Duration> timeout{};
};

/// This node's membership of a shared heap. It is thread-safe, and copies share one membership.
/// The member leaves, and takes its memory along, when its last Space, Handle and Lock are gone.
class FARPOINT_API Space {
 public:
  Space() = default;

  /// Ends when all members have joined. Dropping the request cancels it, unless it has a
  /// continuation.
  static Request<Space> join(const Node& node, const SpaceOptions& options);

  /// Members are numbered from 1, in the order of their nodes' names.
  Member self() const;
  Member members() const;
  Handle handle() const;

 private:
  explicit Space(std::shared_ptr<detail::SpaceCore> core) : core_(std::move(core)) {}

  std::shared_ptr<detail::SpaceCore> core_;
};

}  // namespace farpoint::global
