#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "farpoint/node/segment.hpp"

namespace farpoint {
namespace detail {
struct Blocks;
}

/// Blocks for one put or get, in any segments of one link. Blocks that adjoin on both sides are
/// merged, and where blocks overlap their order is not defined.
///
/// It borrows the local bytes, and may be changed, posted again or destroyed as soon as it is
/// posted. A bad block fails the request, before any byte moves. One thread changes it at a time.
class FARPOINT_API Batch {
 public:
  /// Constant bytes serve a put alone.
  template <std::convertible_to<std::span<const std::byte>> Bytes>
  void add(Bytes&& local, const RemoteAddress& remote) {
    add_block(
        local,
        std::convertible_to<Bytes, std::span<std::byte>> ? Access::read_write : Access::read_only,
        remote);
  }

  /// One block of `block_size` bytes for each pair of offsets.
  void add(const Memory& local, const RemoteSegment& remote, std::size_t block_size,
           std::span<const std::uint64_t> local_offsets,
           std::span<const std::uint64_t> remote_offsets);

  void clear();
  /// The number of blocks after merging, without empty ones.
  std::size_t size() const;
  std::uint64_t bytes() const;

 private:
  friend detail::Handles;
  void add_block(std::span<const std::byte> local, Access access, const RemoteAddress& remote);
  detail::Blocks& edit();

  std::shared_ptr<detail::Blocks> blocks_;
};

}  // namespace farpoint
