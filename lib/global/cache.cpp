#include "global/cache.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::global::detail {

// Unlike `new`, calloc leaves the pages untouched until they are used.
Cache::Cache(std::uint64_t bytes)
    : set_count_(bytes / (sizeof(Set) + ways * block_size)),
      longest_read_(std::min<std::uint64_t>(4096, set_count_ * block_size)),
      memory_(enabled() ? std::calloc(bytes + line_size, 1) : nullptr, std::free) {
  if (!enabled()) return;
  if (!memory_) {
    throw make_error(errc::resource_limit,
                     "there is no memory for a cache of {}; lower `cache_bytes`",
                     format_size(bytes));
  }
  void* start = memory_.get();
  std::size_t room = bytes + line_size;
  sets_ = static_cast<Set*>(std::align(line_size, bytes, start, room));
  words_ = reinterpret_cast<std::uint64_t*>(sets_ + set_count_);
}

std::size_t Cache::choose_way(Set& set, Address block) {
  if (const std::size_t free = way_of(set, {}); free != ways) return free;
  const bool came_back = std::ranges::count(set.ghosts, ghost_of(block)) != 0;
  if (!came_back && uses(set, set.newcomer) == 0) return set.newcomer;
  // Readers may count up meanwhile, so the turns are bounded.
  for (std::size_t step = 0; step < ways * (most_uses + 1); ++step) {
    set.hand = (set.hand + 1) % ways;
    const std::uint8_t count = uses(set, set.hand);
    if (count == 0) break;
    set_uses(set, set.hand, count - 1);
  }
  if (!came_back) set.newcomer = set.hand;
  return set.hand;
}

Address Cache::fill(Address block, std::span<const std::byte> bytes) {
  const std::uint64_t index = set_index(block);
  Set& set = sets_[index];
  // A block that is there is still right, since a write would have dropped it.
  if (way_of(set, block) != ways) return {};
  const std::size_t way = choose_way(set, block);
  const Address evicted = tag(set, way);
  if (evicted) set.ghosts[set.next_ghost++ % ways] = ghost_of(evicted);

  const std::atomic_ref version(set.versions[way]);
  version.fetch_add(1);
  std::atomic_ref(set.tags[way])
      .store(std::bit_cast<std::uint64_t>(block), std::memory_order_release);
  for (std::size_t i = 0; i < words_in_block; ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[8 * i], sizeof word);
    std::atomic_ref(words(index, way)[i]).store(word, std::memory_order_release);
  }
  version.fetch_add(1);
  set_uses(set, way, 0);
  return evicted;
}

std::optional<bool> Cache::drop(Address block) {
  if (!enabled()) return std::nullopt;
  Set& set = sets_[set_index(block)];
  const std::size_t way = way_of(set, block);
  if (way == ways) return std::nullopt;
  std::atomic_ref(set.tags[way]).store(0);
  return uses(set, way) != 0;
}

void Cache::drop_all_of(Member home) {
  for (Set& set : std::span(sets_, set_count_)) {
    for (std::size_t way = 0; way < ways; ++way) {
      if (tag(set, way).member() == home) std::atomic_ref(set.tags[way]).store(0);
    }
  }
}

}  // namespace farpoint::global::detail
