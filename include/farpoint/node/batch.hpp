#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "farpoint/node/segment.hpp"

namespace farpoint {
namespace detail {
struct Blocks;
}

/// What `Batch::add_pages` moves of each page, and in which regions.
struct PageShape {
  std::uint64_t size = 0;  ///< The bytes of one row.
  std::uint64_t rows = 1;
  std::size_t first_region = 0;
  /// The default is all from `first_region` on, and both sides must then have equally many.
  std::optional<std::size_t> regions{};
};

/// The pages of one side. In each region, row `r` of page `i` starts at byte
/// `indices[i] * stride + offset + r * pitch`.
struct PageList {
  std::span<const std::uint64_t> indices{};
  std::uint64_t stride = 0;  ///< The default is `rows * pitch`.
  std::uint64_t offset = 0;
  std::uint64_t pitch = 0;  ///< The default is `size`.
  /// Overrides `PageShape::first_region` for this side.
  std::optional<std::size_t> first_region{};
};

/// A list of blocks that is posted as one put or get. The blocks may lie in any segments that were
/// opened on the same link. A block that continues the previous one both locally and remotely is
/// merged with it. Blocks that overlap are transferred in no defined order.
///
/// You may change, post again or destroy a Batch as soon as it is posted, but the local memory that
/// it points to is borrowed until the request has ended. `add` does not report a bad block: the
/// request fails instead, before any byte moves. Only one thread may change a Batch at a time.
class FARPOINT_API Batch {
 public:
  /// Adds one block. If `local` is const, the batch can be used only for a put.
  template <std::convertible_to<std::span<const std::byte>> Bytes>
  void add(Bytes&& local, const RemoteAddress& remote) {
    add_block(
        local,
        std::convertible_to<Bytes, std::span<std::byte>> ? Access::read_write : Access::read_only,
        remote);
  }

  /// Adds one block of `block_size` bytes for each pair of offsets. The two lists must have the
  /// same length.
  void add(const Memory& local, const RemoteSegment& remote, std::size_t block_size,
           std::span<const std::uint64_t> local_offsets,
           std::span<const std::uint64_t> remote_offsets);

  /// Adds the same pages of many regions: the i-th local page goes with the i-th remote one. The
  /// call copies the indices, and its cost does not depend on the number of rows.
  void add_pages(const Memory& local, const RemoteSegment& remote, const PageShape& shape,
                 const PageList& local_pages, const PageList& remote_pages);

  void clear();
  /// Returns the number of blocks after merging. Each row of a page is a block, unless the rows
  /// adjoin on both sides. Empty blocks do not count.
  std::size_t size() const;
  std::uint64_t bytes() const;

 private:
  friend detail::Handles;
  void add_block(std::span<const std::byte> local, Access access, const RemoteAddress& remote);
  detail::Blocks& edit();

  std::shared_ptr<detail::Blocks> blocks_;
};

}  // namespace farpoint
