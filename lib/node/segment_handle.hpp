#pragma once

#include "node/core.hpp"

namespace farpoint::detail {

struct SegmentHandle {
  SegmentHandle(std::shared_ptr<NodeCore> node, std::shared_ptr<Export> own);
  SegmentHandle(const SegmentHandle&) = delete;
  SegmentHandle& operator=(const SegmentHandle&) = delete;
  ~SegmentHandle();

  const std::shared_ptr<NodeCore> core;
  const std::shared_ptr<Export> segment;
  const std::string name;
  const std::string metadata;
  const Access access;
  const std::uint64_t size;
  const std::vector<std::span<std::byte>> bytes;
  const std::weak_ptr<const RegionList> regions;   // Their registrations end with the withdrawal.
  const std::shared_ptr<const RegionList> device;  // Keeps them in DeviceRanges after that.
  /// Its regions as the local side of transfers, once it has been that. Guarded by the node's lock.
  std::shared_ptr<const RegionList> as_local;
};

}  // namespace farpoint::detail
