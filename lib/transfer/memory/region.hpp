#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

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
  /// An empty `location` is detected from the address, and any other is validated.
  Region(std::span<std::byte> bytes, std::string location, Access access,
         std::span<const Domain> domains);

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

  /// Registers the memory on the first call, and again after the rail has been rebuilt. The result
  /// is empty for pages that are mapped read-only, which UCX cannot register with a NIC.
  const ucp::Memory& registration(const Domain& domain);
  /// The two steps of `registration`, for a caller that must be able to back out after the first.
  ucp::Memory register_with(const Domain& domain) const;
  const ucp::Memory& adopt(const Domain& domain, ucp::Memory memory);

 private:
  struct Registration {
    std::uint32_t generation = 0;
    ucp::Memory memory;
  };

  std::span<std::byte> bytes_;
  std::string location_;
  Access access_;
  ucp::MemoryType type_ = ucp::MemoryType::host;
  std::vector<Registration> registrations_;  // By rail.
};

/// Throws `invalid_argument` for a malformed location, and `unsupported` for a kind of device that
/// this UCX cannot reach. An empty location is host memory.
ucp::MemoryType memory_type_at(std::string_view location, std::span<const Domain> domains);

/// Allocates zeroed memory on the calling thread's current device.
ucp::Memory allocate_on_device(std::size_t size, ucp::MemoryType type);

}  // namespace farpoint::detail
