#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "farpoint/transfer/stats.hpp"
#include "transfer/initiator/gate.hpp"
#include "transfer/memory/region_list.hpp"
#include "transfer/memory/segment_access.hpp"
#include "transfer/rail/rail_plan.hpp"
#include "transfer/shm/arena.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// One region of an ImportedSegment. The paths treat it as a segment of its own.
struct Import {
  bool mapped_for_cpu() const { return path == Path::mapped && gpu < 0; }
  /// Whether RMA to it is a NIC's, and not emulated by UCX.
  bool by_nic() const { return path == Path::direct && does_rma(transport); }

  // These are fixed once it is open, and are read without the lock.
  std::uint64_t epoch = 0;
  std::uint32_t handle = 0;
  std::uint32_t segment_handle = 0;  // That of the first region.
  std::optional<std::size_t> index;  // Set if the segment has several regions.
  Path path = Path::carried;
  std::string peer;
  SegmentInfo segment;    // Its remote keys can change, so they are in `keys` instead.
  std::string transport;  // That of its link.
  std::byte* mapped = nullptr;
  int gpu = -1;  // If it is not negative, only the driver may touch `mapped`, through that GPU.
  std::shared_ptr<const PeerArena> arena;
  Gate gate;
  CopyTimes copy_times;

  // These are guarded by the node's lock.
  std::string reason;
  std::vector<RailKey> keys;
  Mapping mapping;
  std::shared_ptr<void> gpu_mapping;
  std::weak_ptr<void> gpu_unmapping;
  Traffic* meter = nullptr;  // Counts what passes through the mapping.
  bool withdrawn = false;
};

/// All atomics on a segment are done by a CPU, or all by one NIC, whatever path its data takes.
inline Path atomic_path(const Import& import) {
  if (import.segment.atomics == AtomicAgent::nic) return Path::direct;
  return import.mapped_for_cpu() ? Path::mapped : Path::carried;
}

Error withdrawn_error(const Import& import);

/// A peer's segment, as one link has opened it.
struct ImportedSegment {
  explicit ImportedSegment(std::size_t count) : regions(count) {}

  // These are fixed once it is open, and are read without the lock.
  std::vector<Import> regions;
  RegionOffsets offsets;
  std::vector<std::uint64_t> sizes;
  std::string metadata;

  // These are guarded by the node's lock.
  std::uint64_t opens = 0;  // How many `opened` frames the owner has sent for it.
  /// The pointer that handles, batches and operations share. Its end releases the segment.
  std::weak_ptr<ImportedSegment> in_use;
};

}  // namespace farpoint::detail
