#pragma once

#include <optional>

#include "ucp/state.hpp"

namespace farpoint::ucp::detail {

/// Does a fetching and, or or xor that UCX would get wrong, and gives the previous value. Gives
/// nothing if UCX should do it. Under the worker's lock.
std::optional<std::uint64_t> fetch_bitwise_for_ucx(EndpointState& endpoint, const KeyState& key,
                                                   const Atomic& atomic, std::uint64_t address);

}  // namespace farpoint::ucp::detail
