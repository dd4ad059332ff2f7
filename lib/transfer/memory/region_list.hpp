#pragma once

#include <algorithm>

#include "transfer/memory/region.hpp"

namespace farpoint::detail {

/// The offsets of a segment or a Memory, which run through its regions in order.
class RegionOffsets {
 public:
  void add(std::uint64_t length) {
    starts_.push_back(size_);
    size_ += length;
  }

  std::uint64_t size() const { return size_; }
  std::uint64_t start(std::size_t region) const { return starts_[region]; }

  /// Returns the region that holds the offset, or the last one if none does.
  std::size_t region_at(std::uint64_t offset) const {
    if (starts_.size() == 1) return 0;
    return std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
  }

 private:
  std::vector<std::uint64_t> starts_;
  std::uint64_t size_ = 0;
};

/// The regions of one of this node's segments, or of a Memory. There is at least one.
struct RegionList {
  void add(std::shared_ptr<Region> region) {
    offsets.add(region->bytes().size());
    bytes.push_back(region->bytes());
    all.push_back(std::move(region));
  }

  std::vector<std::shared_ptr<Region>> all;
  std::vector<std::span<std::byte>> bytes;
  RegionOffsets offsets;
};

}  // namespace farpoint::detail
