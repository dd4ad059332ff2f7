#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/driver.hpp"
#include "farpoint/ucp/memory.hpp"
#include "transfer/memory/segment_access.hpp"

namespace farpoint::detail {

/// A rail's UCP context, for registering memory. It may be used without the node's lock.
struct Domain {
  std::uint32_t rail = 0;
  std::uint32_t generation = 0;
  bool does_rma = false;
  ucp::Context context;
};

/// A local buffer and its registration with each rail. Once shared, it needs the node's lock.
class Region {
 public:
  /// An empty `location` is detected from the address, and any other is validated. For CUDA memory
  /// the driver's answer counts.
  Region(std::span<std::byte> bytes, std::string location, Access access,
         std::span<const Domain> domains);
  /// Stands for CUDA memory that the program has not registered.
  explicit Region(const device::Allocation& allocation);

  std::span<std::byte> bytes() const { return bytes_; }
  const std::string& location() const { return location_; }
  bool holds(std::span<const std::byte> part) const {
    return within(reinterpret_cast<std::uintptr_t>(part.data()) -
                      reinterpret_cast<std::uintptr_t>(bytes_.data()),
                  part.size(), bytes_.size());
  }
  /// Whether this is device memory, which the CPU must not dereference.
  bool on_device() const { return type_ != ucp::MemoryType::host; }
  ucp::MemoryType type() const { return type_; }
  /// The ordinal of its CUDA device, or -1.
  int gpu() const { return gpu_; }
  /// Whether it is CUDA memory that has been registered with a NIC, and refused by none.
  bool nics_reach_gpu() const;

  /// Registers the memory on the first call, and again after the rail has been rebuilt. The result
  /// is empty for pages that are mapped read-only, which UCX cannot register with a NIC, and for
  /// CUDA memory that the rail's NIC cannot reach.
  const ucp::Memory& registration(const Domain& domain);
  /// The two steps of `registration`, for a caller that must be able to back out after the first.
  ucp::Memory register_with(const Domain& domain) const;
  const ucp::Memory& adopt(const Domain& domain, ucp::Memory memory);

 private:
  struct Registration {
    std::uint32_t generation = 0;
    ucp::Memory memory;
    bool does_rma = false;
  };

  void set_gpu(const device::Allocation& allocation);
  ucp::Memory register_as_asked(const Domain& domain) const;
  ucp::Memory register_gpu(const Domain& domain) const;

  std::span<std::byte> bytes_;
  std::string location_;
  Access access_;
  ucp::MemoryType type_ = ucp::MemoryType::host;
  int gpu_ = -1;
  std::vector<Registration> registrations_;  // By rail.
};

/// Throws `invalid_argument` for a malformed location, and `unsupported` for ROCm if this UCX
/// cannot reach it. An empty location is host memory.
ucp::MemoryType memory_type_at(std::string_view location, std::span<const Domain> domains);

/// Allocates zeroed memory at a `cuda:N`, or for `rocm:N` on the calling thread's current device.
std::shared_ptr<std::byte> allocate_on_device(std::size_t size, std::string_view location);

}  // namespace farpoint::detail
