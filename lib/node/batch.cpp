#include "base/format.hpp"
#include "farpoint/transfer/limits.hpp"
#include "node/checks.hpp"

namespace farpoint {
namespace {

using detail::Block;
using detail::Blocks;
using detail::Handles;

/// `block` has its offset in the whole segment. Passed through the stack, it would be stored in
/// words and loaded in pairs, which stalls the CPU.
[[gnu::always_inline]] inline void append(Blocks& blocks, Block block,
                                          const detail::RemoteHandle& segment,
                                          const std::shared_ptr<detail::Region>& region) {
  const auto [import, offset] = segment.locate(block.offset);
  block.offset = offset;
  if (!detail::within(block.offset, block.length, import.segment.length)) {
    blocks.error = outside_segment(import, block.offset, block.length);
    return;
  }
  if (block.length == 0) return;
  const bool same_run = !blocks.runs.empty() && blocks.runs.back().import.get() == &import &&
                        blocks.runs.back().region == region && !blocks.runs.back().table;
  Block* const last = same_run ? &blocks.blocks.back() : nullptr;
  if (last != nullptr && last->local + last->length == block.local &&
      last->offset + last->length == block.offset) {
    last->length += block.length;
  } else if (blocks.blocks.size() + blocks.table_entries >= limits::batch_blocks) {
    blocks.error = detail::too_many_blocks();
    return;
  } else {
    // If memory runs out here, the batch stays as it was.
    if (!same_run) detail::reserve_more(blocks.runs, 1);
    blocks.blocks.emplace_back() = block;
    if (!same_run) blocks.runs.push_back({segment.share(import), region, 0});
    blocks.runs.back().end = blocks.blocks.size();
  }
  blocks.bytes += block.length;
}

}  // namespace

Blocks& Batch::edit() {
  if (!blocks_) {
    blocks_ = std::make_shared<Blocks>();
  } else if (blocks_->posted.is_set() || blocks_.use_count() > 1) {
    blocks_ = std::make_shared<Blocks>(*blocks_);
  }
  return *blocks_;
}

void Batch::add_block(std::span<const std::byte> local, Access access,
                      const RemoteAddress& remote) try {
  Blocks& blocks = edit();
  const auto& handle = Handles::pointer_of(remote);
  if (blocks.error) return;
  if (!handle) {
    blocks.error = detail::empty_address();
    return;
  }
  handle->core->reactor().refuse_if_forked();
  // Blocks of one device allocation share a run, and need no further question to the driver.
  std::shared_ptr<detail::Region> region =
      blocks.runs.empty() ? nullptr : blocks.runs.back().region;
  if (!region || !region->on_device() || !region->holds(local) ||
      blocks.runs.back().import->epoch != handle->link->epoch())
    region = handle->core->device_ranges().find(local);
  if (region && !region->holds(local)) {
    blocks.error = outside_region(*region, local.size());
    return;
  }
  if (access == Access::read_only && !local.empty()) blocks.local_access = access;
  append(blocks, {const_cast<std::byte*>(local.data()), remote.offset(), local.size()}, *handle,
         region);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Batch::add(const Memory& local, const RemoteSegment& remote, std::size_t block_size,
                std::span<const std::uint64_t> local_offsets,
                std::span<const std::uint64_t> remote_offsets) try {
  const detail::MemoryHandle& memory = Handles::of(local);
  const detail::RemoteHandle& segment = Handles::of(remote);
  Blocks& blocks = edit();
  if (blocks.error) return;
  if (auto error = check_same_node(memory, segment)) {
    blocks.error = std::move(error);
  } else if (local_offsets.size() != remote_offsets.size()) {
    blocks.error =
        make_error(errc::invalid_argument, "a batch was given {} local offsets and {} remote ones",
                   local_offsets.size(), remote_offsets.size());
  } else if (local_offsets.size() > limits::batch_blocks) {
    blocks.error = detail::too_many_blocks();
  }
  if (blocks.error) return;
  if (memory.access == Access::read_only) blocks.local_access = Access::read_only;
  detail::reserve_more(blocks.blocks, local_offsets.size());
  for (std::size_t i = 0; i < local_offsets.size() && !blocks.error; ++i) {
    const auto [region, offset] = memory.locate(local_offsets[i]);
    if (detail::within(offset, block_size, region->bytes().size())) {
      append(blocks, {region->bytes().data() + offset, remote_offsets[i], block_size}, segment,
             region);
    } else {
      blocks.error = outside_region(*region, block_size);
    }
  }
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Batch::clear() {
  if (!blocks_ || blocks_->posted.is_set() || blocks_.use_count() > 1) {
    blocks_.reset();
    return;
  }
  // Keep the vectors' capacity, because a batch is often filled again.
  blocks_->blocks.clear();
  blocks_->runs.clear();
  blocks_->rows = blocks_->table_entries = blocks_->bytes = 0;
  blocks_->local_access = Access::read_write;
  blocks_->error.reset();
}

std::size_t Batch::size() const { return blocks_ ? blocks_->size() : 0; }

std::uint64_t Batch::bytes() const { return blocks_ ? blocks_->bytes : 0; }

}  // namespace farpoint
