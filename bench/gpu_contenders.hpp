#pragma once

// What the GPU benchmark measures: Farpoint, and the driver's own copies of the same memory.

#include "contender.hpp"
#include "farpoint/node/node.hpp"

namespace farpoint::tools {

/// The size of each side's memory, which holds every workload of the benchmark.
inline constexpr std::size_t gpu_extent = std::size_t{16} << 20U;

/// A process that owns a segment on GPU 0, and this process's node and memory, which are on GPU 1
/// if there is one. The constructor forks, so make every pair before anything loads the driver.
class GpuPair {
 public:
  /// `transport` is the only one that the two nodes have. The pair borrows `workloads`.
  GpuPair(std::string transport, std::span<const Workload> workloads);

  void connect();

  /// Fills the source of a put or get, and clears its destination.
  void prepare(const Workload& workload, Operation operation) const;
  /// Throws unless both sides hold the workload's blocks, and nothing between them has changed.
  void verify(const Workload& workload) const;
  std::uint64_t owner_driver_calls() const;

  std::unique_ptr<Contender> farpoint(const Workload& workload) const;
  enum class DriverCalls { one_for_each_block, fewest };
  /// Copies with the driver alone, to or from the owner's memory as CUDA IPC maps it.
  std::unique_ptr<Contender> driver(const Workload& workload, DriverCalls calls) const;

  int local_gpu() const { return local_gpu_; }

 private:
  std::string tell_owner(char command, const Workload& workload) const;

  std::string transport_;
  std::span<const Workload> workloads_;
  PeerProcess owner_;
  int local_gpu_ = 0;
  std::shared_ptr<std::byte> local_;
  std::optional<Node> node_;
  Endpoint endpoint_;
};

}  // namespace farpoint::tools
