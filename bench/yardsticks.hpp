#pragma once

// What Farpoint is measured against. Each gets the best that its kind allows.

#include <memory>

#include "measure/contender.hpp"

namespace farpoint::tools {

/// Copies the same blocks to or from memory that is shared with the peer.
std::unique_ptr<Contender> make_memcpy(const Workload& workload);

/// A TCP connection on loopback with both ends polling. It sends the blocks' bytes as one buffer,
/// with nothing to gather or scatter, and one byte the other way.
std::unique_ptr<Contender> make_bare_socket(const Workload& workload);

/// A loop of `ucp_put_nbx` or `ucp_get_nbx` and a flush, on registered memory, with peer error
/// handling and UCX's defaults on device lo. The target progresses in a tight loop. `transports`
/// is UCX's `TLS`; empty leaves it the choice.
std::unique_ptr<Contender> make_plain_ucp(const Workload& workload, std::string transports);

}  // namespace farpoint::tools
