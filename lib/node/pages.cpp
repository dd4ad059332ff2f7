// Batch::add_pages: checking a description of pages, and turning it into a PageTable.

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "node/checks.hpp"

namespace farpoint {
namespace detail {
namespace {

/// Returns `a * b + c`.
std::uint64_t scale(std::uint64_t a, std::uint64_t b, std::uint64_t c = 0) {
  std::uint64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    throw Error(errc::out_of_bounds,
                "the pages lie beyond any memory: their indices, stride, pitch or rows overflow");
  }
  return result;
}

/// One side's PageList, with its defaults filled in.
struct PageSide {
  PageSide(const PageShape& shape, const PageList& list, std::size_t its_regions, const char* side)
      : name(side),
        first_region(list.first_region.value_or(shape.first_region)),
        pitch(list.pitch != 0 ? list.pitch : shape.size),
        stride(list.stride != 0 ? list.stride : scale(shape.rows, pitch)),
        offset(list.offset) {
    if (first_region > its_regions || shape.regions.value_or(0) > its_regions - first_region) {
      throw make_error(errc::out_of_bounds,
                       "the pages lie in regions from {} on, of which the {} "
                       "side has {}",
                       first_region, name, its_regions - std::min(first_region, its_regions));
    }
    regions = shape.regions.value_or(its_regions - first_region);
    if (shape.rows > 1 && pitch < shape.size) {
      throw make_error(errc::invalid_argument, "rows of {} bytes overlap at the {} pitch of {}",
                       shape.size, name, pitch);
    }
    if (list.indices.empty() || shape.rows == 0) return;
    last_index = std::ranges::max(list.indices);
    end = scale(last_index, stride, scale(1, offset, scale(shape.rows - 1, pitch, shape.size)));
  }

  void require_room(std::size_t region, std::uint64_t size) const {
    if (end <= size) return;
    throw make_error(errc::out_of_bounds,
                     "{} page {} ends at byte {} of region {}, which has {} bytes", name,
                     last_index, end, first_region + region, size);
  }

  const char* name;
  std::size_t first_region;
  std::size_t regions = 0;
  std::uint64_t pitch;
  std::uint64_t stride;
  std::uint64_t offset;
  std::uint64_t last_index = 0;
  std::uint64_t end = 0;  // That of the last row of that page.
};

std::shared_ptr<PageTable> make_table(const PageShape& shape, const PageSide& local,
                                      std::span<const std::uint64_t> local_indices,
                                      const PageSide& remote,
                                      std::span<const std::uint64_t> remote_indices) {
  const bool dense = shape.rows == 1 || (local.pitch == shape.size && remote.pitch == shape.size);
  const std::uint64_t length = dense ? shape.rows * shape.size : shape.size;
  auto table =
      std::make_shared<PageTable>(PageTable{{}, dense ? 1 : shape.rows, local.pitch, remote.pitch});
  std::vector<PageTable::Page>& pages = table->pages;
  pages.reserve(local_indices.size());
  for (std::size_t i = 0; i < local_indices.size(); ++i) {
    const PageTable::Page page{local_indices[i] * local.stride + local.offset,
                               remote_indices[i] * remote.stride + remote.offset, length};
    if (dense && !pages.empty() && pages.back().local + pages.back().length == page.local &&
        pages.back().remote + pages.back().length == page.remote) {
      pages.back().length += length;
    } else {
      pages.push_back(page);
    }
  }
  return table;
}

/// If this throws, `blocks` is as it was.
void append_pages(Blocks& blocks, const MemoryHandle& memory, const RemoteHandle& segment,
                  const PageShape& shape, const PageList& local_list, const PageList& remote_list) {
  const std::size_t count = local_list.indices.size();
  if (auto error = check_same_node(memory, segment)) throw std::move(*error);
  if (count != remote_list.indices.size()) {
    throw make_error(errc::invalid_argument, "a batch was given {} local pages and {} remote ones",
                     count, remote_list.indices.size());
  }
  if (blocks.blocks.size() + blocks.table_entries + count > limits::batch_blocks)
    throw too_many_blocks();
  const PageSide local(shape, local_list, memory.regions->all.size(), "local");
  const PageSide remote(shape, remote_list, segment.segment->regions.size(), "remote");
  if (local.regions != remote.regions) {
    throw make_error(errc::invalid_argument,
                     "the pages lie in {} local regions and {} remote ones; say how many with "
                     "`regions`",
                     local.regions, remote.regions);
  }
  const auto mine = std::span(memory.regions->all).subspan(local.first_region, local.regions);
  const auto theirs =
      std::span(segment.segment->regions).subspan(remote.first_region, local.regions);
  for (std::size_t i = 0; i < mine.size(); ++i) {
    local.require_room(i, mine[i]->bytes().size());
    remote.require_room(i, theirs[i].segment.length);
  }
  const std::uint64_t bytes =
      scale(scale(count * mine.size(), shape.rows), shape.size, blocks.bytes);
  if (bytes == blocks.bytes) return;

  const std::shared_ptr<const PageTable> table =
      make_table(shape, local, local_list.indices, remote, remote_list.indices);
  reserve_more(blocks.runs, mine.size());
  for (std::size_t i = 0; i < mine.size(); ++i)
    blocks.runs.push_back({segment.share(theirs[i]), mine[i], blocks.blocks.size(), table});
  blocks.rows += table->pages.size() * table->rows * mine.size();
  blocks.table_entries += table->pages.size() + mine.size();
  blocks.bytes = bytes;
  if (memory.access == Access::read_only) blocks.local_access = Access::read_only;
}

}  // namespace
}  // namespace detail

void Batch::add_pages(const Memory& local, const RemoteSegment& remote, const PageShape& shape,
                      const PageList& local_pages, const PageList& remote_pages) {
  const detail::MemoryHandle& memory = detail::Handles::of(local);
  const detail::RemoteHandle& segment = detail::Handles::of(remote);
  within_memory([&] {
    detail::Blocks& blocks = edit();
    if (blocks.error) return;
    try {
      detail::append_pages(blocks, memory, segment, shape, local_pages, remote_pages);
    } catch (const Error& error) {
      blocks.error = error;
    }
  });
}

}  // namespace farpoint
