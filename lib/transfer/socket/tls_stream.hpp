#pragma once

#include "transfer/socket/stream.hpp"
#include "transfer/wire/greeting.hpp"

namespace farpoint::detail {

enum class Role { dialler, listener };

/// Returns a Stream that speaks TLS 1.3 on the socket, with a pre-shared key and no certificate.
std::unique_ptr<Stream> make_tls_stream(Fd socket, Role role, const Proof& key);

}  // namespace farpoint::detail
