#pragma once

// What lib/transfer needs to know of a packed remote key. This header includes none of UCX's.

#include <cstddef>
#include <span>

namespace farpoint::ucp::compat {

/// Whether the first key is for all the memory domains that the second is for. UCX has no call that
/// tells, and reports success for GPU memory that it could not give to the NIC. In every version, a
/// key starts with at least 16 bits for its context's domains.
inline bool covers_domains_of(std::span<const std::byte> key, std::span<const std::byte> other) {
  return key.size() >= 2 && other.size() >= 2 && (other[0] | other[1]) != std::byte{} &&
         (other[0] & ~key[0]) == std::byte{} && (other[1] & ~key[1]) == std::byte{};
}

}  // namespace farpoint::ucp::compat
