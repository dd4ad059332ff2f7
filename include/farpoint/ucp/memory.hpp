#pragma once

#include <memory>
#include <vector>

#include "farpoint/ucp/context.hpp"
#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp {

struct MemoryOptions {
  MemoryType type = MemoryType::detect;  ///< When allocating, `detect` means host.
  bool on_demand = false;                ///< Leave the pages unpopulated until they are used.
};

/// Memory that is registered with a context. It may be empty.
class FARPOINT_API Memory {
 public:
  Memory() = default;
  /// Registers `bytes`, which must outlive the last handle.
  Memory(const Context& context, std::span<std::byte> bytes, const MemoryOptions& options = {});
  /// Registers bytes that may be mapped read-only. UCX does not stop a peer from trying to write.
  static Memory read_only(const Context& context, std::span<const std::byte> bytes,
                          const MemoryOptions& options = {});
  /// Not zeroed. UCX picks memory that peers on this host can map, where it can.
  static Memory allocate(const Context& context, std::size_t size,
                         const MemoryOptions& options = {});
  explicit operator bool() const { return state_ != nullptr; }

  /// Not for the CPU unless `type()` is host or managed.
  std::span<std::byte> bytes() const;
  /// Where peers find the first byte.
  std::uint64_t address() const;
  /// Never `detect`.
  MemoryType type() const;
  /// For a peer's `Endpoint::unpack`.
  std::vector<std::byte> pack() const;
  ucp_mem* native() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::MemoryState> state_;
};

/// What is known about the local side of a put or get. It saves UCX a look-up.
struct Local {
  const Memory* memory = nullptr;  ///< Holds the buffer, and is of the endpoint's context.
  MemoryType type = MemoryType::detect;
};

struct RemoteRange {
  std::uint64_t address = 0;
  std::uint64_t size = ~std::uint64_t{0};
};

/// The right to reach a peer's memory through one endpoint. It may be dropped while operations
/// that use it are pending.
class FARPOINT_API RemoteKey {
 public:
  RemoteKey() = default;
  explicit operator bool() const { return state_ != nullptr; }

  RemoteRange range() const;
  /// Where the peer's `address` is mapped in this process for as long as the key lives, or null if
  /// it is not.
  std::byte* local_pointer(std::uint64_t address) const;
  ucp_rkey* native() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::KeyState> state_;
};

}  // namespace farpoint::ucp
