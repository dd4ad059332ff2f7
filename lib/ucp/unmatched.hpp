#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace farpoint::ucp::detail {

/// A worker's address under another id, so that an endpoint to it stands alone.
///
/// UCX joins the Nth endpoints that two workers make to each other, whatever they are for. Closing
/// one then breaks the other, and 1.13 aborts if that happens while they wire up.
inline std::vector<std::byte> unmatched(std::span<const std::byte> address) {
  std::vector<std::byte> other(address.begin(), address.end());
  // In the default format, a byte with version 0 is followed by the worker's random 64-bit id.
  if (other.size() > 8 && (other[0] & std::byte{0x0f}) == std::byte{0}) other[1] ^= std::byte{0xff};
  return other;
}

}  // namespace farpoint::ucp::detail
