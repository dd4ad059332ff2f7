#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "farpoint/ucp/memory.hpp"
#include "transfer/memory/segment_access.hpp"

namespace farpoint::detail {

/// What registering needs of a rail. It may be used without the node's lock.
struct Domain {
  std::uint32_t rail = 0;
  std::uint32_t generation = 0;
  bool does_rma = false;
  ucp::Context context;
};

/// Local memory, and its registration with each rail. Guarded by the node's lock once it is shared.
class Region {
 public:
  /// Finds the location from the address when it is empty, and checks it otherwise.
  Region(std::span<std::byte> bytes, std::string location, Access access,
         std::span<const Domain> domains);

  std::span<std::byte> bytes() const { return bytes_; }
  const std::string& location() const { return location_; }
  bool holds(std::span<const std::byte> part) const {
    return within(reinterpret_cast<std::uintptr_t>(part.data()) -
                      reinterpret_cast<std::uintptr_t>(bytes_.data()),
                  part.size(), bytes_.size());
  }
  /// The CPU must not touch it.
  bool on_device() const { return type_ != ucp::MemoryType::host; }
  ucp::MemoryType type() const { return type_; }

  /// Registers at the first call, and again once the rail has been rebuilt. It is empty for
  /// pages that are mapped read-only, which UCX cannot register with a NIC.
  const ucp::Memory& registration(const Domain& domain);
  /// The two halves of that, for a change that can be rolled back between them.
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

/// Zeroed device memory, on the calling thread's current device.
ucp::Memory allocate_on_device(std::size_t size, ucp::MemoryType type);

}  // namespace farpoint::detail
