#pragma once

// Memory that a GPU shares with another process, or with the host.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace farpoint::device {

/// What another process of this host needs to map some device memory.
struct IpcKey {
  std::string handle;        // That of the whole allocation.
  std::uint64_t offset = 0;  // Where the memory starts in it.
  std::string bus_id;        // The GPU's PCI address, since ordinals differ between processes.
};

/// Returns nothing for memory that cannot be shared.
std::optional<IpcKey> share(std::span<const std::byte> bytes);

struct SharedMemory {
  /// Unmaps it when the last copy is destroyed. That can wait for the GPU's kernels.
  std::shared_ptr<std::byte> bytes;
  int ordinal = 0;  // The GPU through which this process reaches it.
};

/// Maps `size` bytes of another process's memory. It makes no context, so it throws `unsupported`
/// unless the program uses a GPU already.
SharedMemory map(const IpcKey& key, std::uint64_t size);

/// Locks host pages for every GPU, so that copies to and from them are asynchronous. Returns false
/// if the driver refuses, and copies are then only slower.
bool pin(std::span<std::byte> pages, int ordinal);
void unpin(std::span<std::byte> pages, int ordinal);

}  // namespace farpoint::device
