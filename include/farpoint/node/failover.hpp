#pragma once

#include <functional>
#include <string_view>

#include "farpoint/node/node.hpp"

namespace farpoint {

struct FailoverOptions {
  unsigned attempts = 3;
  /// The timeout of each connect, open and flush. The default is the node's timeout.
  std::optional<Duration> timeout{};
};

/// Connects to `peer`, opens `segment`, calls `transfer`, and blocks until its request and a flush
/// have ended. If the link fails, it repeats all of that on a new link. The peer ends the old link
/// before it accepts the new one, so late bytes of a failed attempt are dropped. The `direct` path
/// is the exception: see docs/guarantees.md.
///
/// The transfer must be idempotent: it must use no atomics, and its notification may arrive twice.
/// Throws the last attempt's error, or `peer_lost` if the peer has restarted, because its memory is
/// then new. A failure to connect is not retried. When it returns or throws, every operation that
/// `transfer` posted on the Endpoint has ended.
FARPOINT_API void with_failover(
    const Node& node, std::string_view peer, std::string_view segment,
    const std::function<Request<>(const Endpoint&, const RemoteSegment&)>& transfer,
    const FailoverOptions& options = {});

}  // namespace farpoint
