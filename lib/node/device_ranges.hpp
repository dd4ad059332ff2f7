#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "transfer/memory/region.hpp"

namespace farpoint::detail {

/// A node's registered device memory, so that the CPU never dereferences a pointer into it. A
/// look-up costs one atomic load until some is registered. Thread-safe.
class DeviceRanges {
 public:
  void add(const std::shared_ptr<Region>& region) {
    if (!region->on_device()) return;
    const std::lock_guard lock(mutex_);
    std::erase_if(regions_, [](const auto& entry) { return entry.second.expired(); });
    regions_.emplace(region->bytes().data(), region);
    any_.store(true, std::memory_order_release);
  }

  /// Returns a region that holds all of `bytes`, else one that holds the first byte, else null.
  std::shared_ptr<Region> find(std::span<const std::byte> bytes) const {
    return any_.load(std::memory_order_acquire) && !bytes.empty() ? search(bytes) : nullptr;
  }

 private:
  [[gnu::noinline]] std::shared_ptr<Region> search(std::span<const std::byte> bytes) const {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Region> found;
    for (auto entry = std::make_reverse_iterator(regions_.upper_bound(bytes.data()));
         entry != regions_.rend(); ++entry) {
      auto region = entry->second.lock();
      if (region && region->holds(bytes)) return region;
      if (region && region->holds(bytes.first(1))) found = std::move(region);
    }
    return found;
  }

  mutable std::mutex mutex_;
  std::atomic<bool> any_ = false;
  std::multimap<const std::byte*, std::weak_ptr<Region>> regions_;
};

}  // namespace farpoint::detail
