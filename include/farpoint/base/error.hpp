#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

#include "farpoint/base/api.hpp"

namespace farpoint {

/// Farpoint's error codes. Peers send them to each other, so their values never change.
enum class errc {
  not_found = 1,           ///< No such peer, segment, file or device.
  name_taken = 2,          ///< A live node, or a segment of this node, has that name.
  out_of_bounds = 3,       ///< The access leaves the segment or the local memory.
  misaligned = 4,          ///< An atomic's address is not a multiple of its size.
  read_only = 5,           ///< A write or an atomic on a read-only segment.
  withdrawn = 6,           ///< The owner has withdrawn the segment.
  peer_lost = 7,           ///< The peer died, left or ended the link.
  timed_out = 8,           ///< The deadline passed without progress.
  cancelled = 9,           ///< Ended by `cancel`, `disconnect` or the end of the node.
  incompatible_peer = 10,  ///< The two sides cannot talk to each other safely.
  bad_record = 11,         ///< A record is damaged or in an unknown format.
  unauthorized = 12,       ///< Credentials or file permissions were refused.
  unreachable = 13,        ///< No working route to the peer or the store.
  too_large = 14,          ///< A size or a count is past a documented limit.
  invalid_argument = 15,   ///< An argument or an option is not valid.
  unsupported = 16,        ///< This build, UCX or transport cannot do that.
  resource_limit = 17,     ///< Out of memory, descriptors, locked memory or disk.
  closed = 18,             ///< The object or its node was closed.
  truncated = 19,          ///< A message is longer than the buffer that receives it.
  io_error = 20,           ///< Any other failure of the system or of UCX.
};

FARPOINT_API const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(errc code) noexcept {
  return {static_cast<int>(code), error_category()};
}

/// What Farpoint throws. `what()` says what failed, why, and what to try.
class FARPOINT_API Error : public std::system_error {
 public:
  Error(std::error_code code, const std::string& message)
      : std::system_error(code), message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without throwing.
};

}  // namespace farpoint

template <>
struct std::is_error_code_enum<farpoint::errc> : std::true_type {};
