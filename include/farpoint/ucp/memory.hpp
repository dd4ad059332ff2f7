#pragma once

#include <memory>
#include <vector>

#include "farpoint/ucp/context.hpp"
#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp {

struct MemoryOptions {
  MemoryType type = MemoryType::detect;  ///< When allocating, `detect` means host.
  /// Leave the pages unpopulated until they are used. This is UCP_MEM_MAP_NONBLOCK.
  bool on_demand = false;
};

/// Memory that is registered with a context. Its size may be zero.
class FARPOINT_API Memory {
 public:
  Memory() = default;
  /// Registers `bytes`. The caller still owns them, and must keep them valid until the last handle
  /// is destroyed and every operation that was given this Memory has completed.
  Memory(const Context& context, std::span<std::byte> bytes, const MemoryOptions& options = {});
  /// Registers bytes that may be mapped read-only. UCX does not stop a peer from trying to write.
  static Memory read_only(const Context& context, std::span<const std::byte> bytes,
                          const MemoryOptions& options = {});
  /// Allocates and registers memory, which this object owns and does not zero. Where it can, UCX
  /// picks memory that peers on this host can map.
  static Memory allocate(const Context& context, std::size_t size,
                         const MemoryOptions& options = {});
  /// Maps the result of another process's `export_handle`, so that the NIC which both use moves
  /// that process's bytes for this one. UCX does not validate the handle. The Memory can serve only
  /// as the contiguous buffer of a rendezvous active message, and only while the exporter's lives.
  static Memory import_handle(const Context& context, std::span<const std::byte> handle);
  explicit operator bool() const { return state_ != nullptr; }

  /// The CPU may access these bytes only if `type()` is host or managed memory, and they were not
  /// imported.
  std::span<std::byte> bytes() const;
  /// Returns the address that peers use for the first byte.
  std::uint64_t address() const;
  /// Never returns `detect`.
  MemoryType type() const;
  /// Returns the packed remote key, for a peer's `Endpoint::unpack`.
  std::vector<std::byte> pack() const;
  /// Returns the handle for `import_handle`. Both need `Features::exported_memory`, UCX 1.15 and a
  /// NIC that can share a memory key between processes, or they throw `unsupported`.
  std::vector<std::byte> export_handle() const;
  ucp_mem* native() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::MemoryState> state_;
};

/// Optional facts about the local buffer of a put or get, which save UCX a look-up.
struct Local {
  const Memory* memory = nullptr;  ///< Must contain the buffer and share the endpoint's context.
  MemoryType type = MemoryType::detect;
};

struct RemoteRange {
  std::uint64_t address = 0;
  std::uint64_t size = ~std::uint64_t{0};
};

/// An unpacked remote key, valid only on the endpoint that unpacked it. It may be destroyed while
/// operations that use it are pending.
class FARPOINT_API RemoteKey {
 public:
  RemoteKey() = default;
  explicit operator bool() const { return state_ != nullptr; }

  RemoteRange range() const;
  /// Returns where the peer's `address` is mapped in this process, or null if it is not mapped. The
  /// pointer is valid for as long as the key lives.
  std::byte* local_pointer(std::uint64_t address) const;
  ucp_rkey* native() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::KeyState> state_;
};

}  // namespace farpoint::ucp
