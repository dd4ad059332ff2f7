#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "transfer/memory/region.hpp"

namespace farpoint::detail {

/// Finds out whether a pointer is to device memory, which the CPU must never dereference. A look-up
/// costs a few loads until some is registered or the CUDA driver is loaded. Thread-safe.
class DeviceRanges {
 public:
  void add(std::span<const std::shared_ptr<Region>> regions) {
    if (std::ranges::none_of(regions, &Region::on_device)) return;
    const std::lock_guard lock(mutex_);
    std::erase_if(regions_, [](const auto& entry) { return entry.second.expired(); });
    for (const auto& region : regions) {
      if (region->on_device()) regions_.emplace(region->bytes().data(), region);
    }
    any_.store(true, std::memory_order_release);
  }

  /// Returns a region that holds all of `bytes`, else one that holds the first byte, or null for
  /// host memory. It prefers one that is registered.
  std::shared_ptr<Region> find(std::span<const std::byte> bytes) const {
    const bool possible = any_.load(std::memory_order_acquire) || device::driver_loaded();
    return possible && !bytes.empty() ? search(bytes) : nullptr;
  }

 private:
  [[gnu::noinline]] std::shared_ptr<Region> search(std::span<const std::byte> bytes) const {
    std::shared_ptr<Region> found = any_ ? registered(bytes) : nullptr;
    if (found && found->holds(bytes)) return found;
    const std::optional<device::Allocation> allocation = device::find(bytes.data());
    return allocation ? std::make_shared<Region>(*allocation) : found;
  }

  std::shared_ptr<Region> registered(std::span<const std::byte> bytes) const {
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
