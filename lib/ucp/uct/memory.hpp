#pragma once

#include <vector>

#include "ucp/uct/interface.hpp"

struct uct_iov;

namespace farpoint::uct {

/// What a peer may do to a Memory.
enum class Access { none, put, get, atomic };

struct MemoryOptions {
  Access access = Access::none;
  /// Whether the pages may be mapped on demand, instead of when they are registered.
  bool non_blocking = false;
};

/// Memory that an interface can transfer without a copy.
class Memory {
 public:
  /// Allocates host memory in the way that the transport prefers.
  Memory(const Interface& interface, std::size_t size, const MemoryOptions& options);
  /// Registers the caller's memory, which may be a GPU's and must outlive this object.
  Memory(const Interface& interface, std::span<std::byte> bytes, const MemoryOptions& options);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  std::span<std::byte> bytes() const { return bytes_; }
  /// Returns the key for a peer's `Endpoint::target`. It is empty if the transport needs none.
  std::vector<std::byte> pack() const;

 private:
  friend class Pieces;
  struct Native;

  InterfaceState& interface_;
  std::unique_ptr<Native> native_;
  std::span<std::byte> bytes_;
};

/// A list of ranges in one Memory, as UCT takes it.
class Pieces {
 public:
  Pieces(const Memory& memory, std::span<const std::span<std::byte>> ranges);
  Pieces(const Pieces&) = delete;
  Pieces& operator=(const Pieces&) = delete;
  ~Pieces();

 private:
  friend class Endpoint;

  std::unique_ptr<uct_iov[]> list_;
  std::size_t count_;
};

}  // namespace farpoint::uct
