#pragma once

// The socket on which a node accepts links from its own host. Its name is in the abstract
// namespace, so it vanishes with its process.

#include "base/system.hpp"

namespace farpoint::detail {

Fd listen_unix(std::uint64_t incarnation);
/// Throws `peer_lost` when nobody listens, and `unreachable` when another user does.
Fd connect_unix(std::uint64_t incarnation);
/// An abstract socket has no file permissions, so any user could connect to it or bind its name.
bool same_user(const Fd& socket);

}  // namespace farpoint::detail
