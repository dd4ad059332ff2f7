#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace farpoint::tools {

/// Returns the size of this host's physical memory.
std::uint64_t host_memory();

enum class Side { local, remote };

/// The blocks that one iteration moves: where they lie on each side, and what they hold.
struct Workload {
  /// Leaves a gap after each block, so that blocks cannot be merged. Throws if this host's memory
  /// cannot hold `copies` such workloads.
  static Workload strided(std::uint64_t blocks, std::uint64_t block_size, unsigned copies = 1);
  /// Makes a workload of one block, which may be empty.
  static Workload whole(std::uint64_t size) { return {size, size, {0}, {0}}; }
  /// Makes a workload of blocks with these sizes. A side's stride is the distance from the start of
  /// one block to the next, or 0 if its blocks are adjacent.
  static Workload of_pieces(const std::vector<std::uint64_t>& sizes, std::uint64_t local_stride,
                            std::uint64_t remote_stride);

  /// Generates a new payload. The same seed gives the same payload in every process.
  void reseed(std::uint32_t seed) { payload = payload_of(seed, bytes()); }

  std::uint64_t bytes() const;
  std::uint64_t size_of(std::size_t block) const {
    return sizes.empty() ? block_size : sizes[block];
  }
  const std::vector<std::uint64_t>& offsets(Side side) const {
    return side == Side::local ? local : remote;
  }

  // The next three take host or CUDA memory.

  /// Fills a side's memory with its background, which is zero on the remote side.
  static void clear(Side side, std::span<std::byte> memory);
  /// Clears the memory, and writes the payload into the blocks.
  void load(Side side, std::span<std::byte> memory) const;
  /// Throws unless every byte, between the blocks too, is as `load` would leave it.
  void check(Side side, std::span<const std::byte> memory) const;

  std::uint64_t block_size = 0;
  /// The size of each side's memory.
  std::uint64_t extent = 0;
  std::vector<std::uint64_t> local;
  std::vector<std::uint64_t> remote;
  /// If this is not empty, it gives each block's size in place of `block_size`.
  std::vector<std::uint64_t> sizes{};
  /// The payload fills the blocks in order, and is repeated as often as needed.
  std::vector<std::byte> payload = payload_of(1, bytes());

 private:
  static std::vector<std::byte> payload_of(std::uint32_t seed, std::uint64_t size);
};

/// Page-aligned memory that is untouched until it is used.
class Pages {
 public:
  enum class Sharing { none, with_children };

  explicit Pages(std::size_t size, Sharing sharing = Sharing::none);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace farpoint::tools
