#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "transfer/memory/region.hpp"

namespace farpoint::detail {

/// The device memory that a node knows, so that the CPU never touches a pointer into it. It costs
/// one load while there is none. Thread-safe.
class DeviceRanges {
 public:
  void add(const std::shared_ptr<Region>& region) {
    if (!region->on_device()) return;
    const std::lock_guard lock(mutex_);
    std::erase_if(regions_, [](const auto& entry) { return entry.second.expired(); });
    regions_.emplace(region->bytes().data(), region);
    any_.store(true, std::memory_order_release);
  }

  /// The region that holds the first of `bytes`, or null. Of several, one that holds them all.
  std::shared_ptr<Region> find(std::span<const std::byte> bytes) const {
    if (!any_.load(std::memory_order_acquire) || bytes.empty()) return nullptr;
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

 private:
  mutable std::mutex mutex_;
  std::atomic<bool> any_ = false;
  std::multimap<const std::byte*, std::weak_ptr<Region>> regions_;
};

}  // namespace farpoint::detail
