#pragma once

// Keeps device memory away from the parts of UCX that would touch it with the CPU.

#include "ucp/state.hpp"

namespace farpoint::ucp::detail {

struct Inspection {
  Status status{};
  MemoryType type = MemoryType::detect;  // What to tell UCX.
  const char* why = nullptr;             // The reason for a failed status.
};

/// Whether a buffer of this stated type needs `inspect`. Without a CUDA driver, one that comes
/// without a type does not.
inline bool may_be_on_device(MemoryType type) {
  return type == MemoryType::detect ? device::driver_loaded() : type != MemoryType::host;
}

/// The half of `device::driver_loaded` that makes no call, for which a plain operation would have
/// to save its registers.
inline bool driver_may_be_loaded() {
  return __atomic_load_n(device::detail::load_sign.load(std::memory_order_relaxed),
                         __ATOMIC_RELAXED) != nullptr;
}

/// Returns the type that a context should be told for memory that the driver knows.
MemoryType type_of(const device::Allocation& allocation, const ContextState& context);

/// Finds a buffer's type if it has none, and refuses one that the context does not support. `count`
/// is that of the bytes, or of the entries if `iov` is set. The caller holds the worker's lock.
[[gnu::cold]] Inspection inspect(WorkerState& worker, const void* data, std::size_t count, bool iov,
                                 MemoryType type);

/// These return why UCX cannot do that with CUDA memory, or null if it can.
[[gnu::cold]] const char* cannot_put_or_get(const EndpointState& endpoint, KeyState& key,
                                            MemoryType local);
[[gnu::cold]] const char* cannot_do_atomics(const EndpointState& endpoint, KeyState& key);

}  // namespace farpoint::ucp::detail
