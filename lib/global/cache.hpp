#pragma once

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

#include "global/layout.hpp"

namespace farpoint::global::detail {

/// A member's copies of other members' blocks. Any thread may `read` without a lock, and a read
/// that hits writes nothing but a rare count. The other calls need the node's lock.
///
/// It is set-associative. A new block replaces the set's last newcomer unless that has been used
/// again, so a scan keeps to one way. A block that comes back soon after it was evicted makes the
/// clock hand look for the least used way instead, so a new working set gets in.
class Cache {
 public:
  /// `bytes` includes the tables. Too few for one set give a cache that is not `enabled`.
  explicit Cache(std::uint64_t bytes);

  bool enabled() const { return set_count_ != 0; }
  /// Longer reads go past the cache.
  std::uint64_t longest_read() const { return longest_read_; }

  /// Copies bytes of one block, and returns whether it was there. `counts` is false for a further
  /// read of the block that this thread read last, which shows no reuse.
  bool read(Address at, std::span<std::byte> into, bool counts) const {
    const Address block(at.member(), at.offset() / block_size * block_size);
    const std::uint64_t index = set_index(block);
    Set& set = sets_[index];
    const std::size_t way = way_of(set, block);
    if (way == ways) return false;
    const std::uint32_t version =
        std::atomic_ref(set.versions[way]).load(std::memory_order_acquire);
    if (version % 2 != 0 || tag(set, way) != block) return false;
    copy_out(words(index, way), at.offset() % block_size, into);
    if (std::atomic_ref(set.versions[way]).load(std::memory_order_relaxed) != version) return false;
    if (const std::uint8_t so_far = counts ? uses(set, way) : most_uses; so_far < most_uses)
      set_uses(set, way, so_far + 1);
    return true;
  }

  /// Stores a block, and returns the one that it has evicted, or null.
  Address fill(Address block, std::span<const std::byte> bytes);
  /// Returns nothing if the block was not there, and else whether it had been used again.
  std::optional<bool> drop(Address block);
  void drop_all_of(Member home);

 private:
  static constexpr std::size_t ways = 8;
  static constexpr std::size_t words_in_block = block_size / 8;
  static constexpr std::uint8_t most_uses = 3;

  /// Zeroed memory is an empty set.
  struct Set {
    std::array<std::uint64_t, ways> tags;
    std::array<std::uint32_t, ways> versions;  // Odd while the way is being filled.
    std::array<std::uint8_t, ways> uses;
    std::array<std::uint16_t, ways> ghosts;  // Hashes of the blocks that it evicted last.
    std::uint8_t newcomer;
    std::uint8_t hand;
    std::uint8_t next_ghost;
  };
  static_assert(sizeof(Set) == 128);

  static std::uint64_t hash(Address block) {
    return std::bit_cast<std::uint64_t>(block) / block_size * 0x9e3779b97f4a7c15;
  }
  static std::uint16_t ghost_of(Address block) { return hash(block) >> 16U | 1U; }
  std::uint64_t set_index(Address block) const { return (hash(block) >> 32U) * set_count_ >> 32U; }
  std::uint64_t* words(std::uint64_t index, std::size_t way) const {
    return words_ + (index * ways + way) * words_in_block;
  }

  static Address tag(Set& set, std::size_t way) {
    return std::bit_cast<Address>(std::atomic_ref(set.tags[way]).load(std::memory_order_acquire));
  }
  static std::size_t way_of(Set& set, Address block) {
    std::size_t way = 0;
    while (way < ways && tag(set, way) != block) ++way;
    return way;
  }
  static std::uint8_t uses(Set& set, std::size_t way) {
    return std::atomic_ref(set.uses[way]).load(std::memory_order_relaxed);
  }
  static void set_uses(Set& set, std::size_t way, std::uint8_t count) {
    std::atomic_ref(set.uses[way]).store(count, std::memory_order_relaxed);
  }

  /// The block may be replaced meanwhile, so it is read a word at a time.
  static void copy_out(std::uint64_t* words, std::size_t offset, std::span<std::byte> into) {
    for (words += offset / 8, offset %= 8; !into.empty(); ++words, offset = 0) {
      const std::uint64_t word = std::atomic_ref(*words).load(std::memory_order_acquire);
      const std::size_t size = std::min(8 - offset, into.size());
      if (size == 8) {
        std::memcpy(into.data(), &word, 8);
      } else {
        std::memcpy(into.data(), reinterpret_cast<const std::byte*>(&word) + offset, size);
      }
      into = into.subspan(size);
    }
  }

  static std::size_t choose_way(Set& set, Address block);

  std::uint64_t set_count_;
  std::uint64_t longest_read_;
  std::unique_ptr<void, void (*)(void*)> memory_;
  Set* sets_ = nullptr;
  std::uint64_t* words_ = nullptr;
};

}  // namespace farpoint::global::detail
