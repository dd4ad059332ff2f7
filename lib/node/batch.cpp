#include "base/format.hpp"
#include "farpoint/transfer/limits.hpp"
#include "node/checks.hpp"

namespace farpoint {
namespace {

using detail::Block;
using detail::Blocks;
using detail::Handles;

Error too_many_blocks() {
  return make_error(errc::too_large, "a batch cannot hold more than {} blocks; split it",
                    limits::batch_blocks);
}

void append(Blocks& blocks, const Block& block, const std::shared_ptr<detail::Import>& import,
            const std::shared_ptr<detail::Region>& region) {
  if (!detail::within(block.offset, block.length, import->segment.length)) {
    blocks.error = outside_segment(*import, block.offset, block.length);
    return;
  }
  if (block.length == 0) return;
  const bool same_run = !blocks.runs.empty() && blocks.runs.back().import == import &&
                        blocks.runs.back().region == region;
  Block* const last = same_run ? &blocks.blocks.back() : nullptr;
  if (last != nullptr && last->local + last->length == block.local &&
      last->offset + last->length == block.offset) {
    last->length += block.length;
  } else if (blocks.blocks.size() == limits::batch_blocks) {
    blocks.error = too_many_blocks();
    return;
  } else {
    if (!same_run) blocks.runs.push_back({import, region, 0});
    blocks.blocks.push_back(block);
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
                      const RemoteAddress& remote) {
  Blocks& blocks = edit();
  const auto& handle = Handles::pointer_of(remote);
  if (blocks.error) return;
  if (!handle) {
    blocks.error = detail::empty_address();
    return;
  }
  const auto region = handle->core->device_ranges().find(local);
  if (region && !region->holds(local)) {
    blocks.error = outside_region(*region, local.size());
    return;
  }
  if (access == Access::read_only && !local.empty()) blocks.local_access = access;
  append(blocks, {const_cast<std::byte*>(local.data()), remote.offset(), local.size()},
         handle->import, region);
}

void Batch::add(const Memory& local, const RemoteSegment& remote, std::size_t block_size,
                std::span<const std::uint64_t> local_offsets,
                std::span<const std::uint64_t> remote_offsets) {
  const auto& [node, region] = Handles::of(local);
  const detail::RemoteHandle& segment = Handles::of(remote);
  Blocks& blocks = edit();
  if (blocks.error) return;
  if (node != segment.core) {
    blocks.error =
        Error(errc::invalid_argument,
              "the memory was registered with another node than the one that opened the segment");
  } else if (local_offsets.size() != remote_offsets.size()) {
    blocks.error =
        make_error(errc::invalid_argument, "a batch was given {} local offsets and {} remote ones",
                   local_offsets.size(), remote_offsets.size());
  } else if (local_offsets.size() > limits::batch_blocks) {
    blocks.error = too_many_blocks();
  }
  if (blocks.error) return;
  // Grow by at least a factor of two, so that many short calls take linear time.
  if (const std::size_t wanted = blocks.blocks.size() + local_offsets.size();
      wanted > blocks.blocks.capacity()) {
    blocks.blocks.reserve(std::max(wanted, 2 * blocks.blocks.capacity()));
  }
  const std::span<std::byte> bytes = region->bytes();
  for (std::size_t i = 0; i < local_offsets.size() && !blocks.error; ++i) {
    if (detail::within(local_offsets[i], block_size, bytes.size())) {
      append(blocks, {bytes.data() + local_offsets[i], remote_offsets[i], block_size},
             segment.import, region);
    } else {
      blocks.error = outside_region(*region, block_size);
    }
  }
}

void Batch::clear() {
  if (!blocks_ || blocks_->posted.is_set() || blocks_.use_count() > 1) {
    blocks_.reset();
    return;
  }
  // Keep the vectors' capacity, because a batch is often filled again.
  blocks_->blocks.clear();
  blocks_->runs.clear();
  blocks_->bytes = 0;
  blocks_->local_access = Access::read_write;
  blocks_->error.reset();
}

std::size_t Batch::size() const { return blocks_ ? blocks_->blocks.size() : 0; }

std::uint64_t Batch::bytes() const { return blocks_ ? blocks_->bytes : 0; }

}  // namespace farpoint
