#pragma once

#include <functional>
#include <string_view>

#include "farpoint/node/node.hpp"

namespace farpoint {

struct FailoverOptions {
  unsigned attempts = 3;
  /// For each connect, open and flush.
  std::optional<Duration> timeout{};
};

/// Connects, opens `segment`, posts `transfer` and waits for it and a flush. When the link fails it
/// does all that again on a new one, whose handshake makes the owner drop the old link's late
/// bytes.
///
/// The transfer must be idempotent: no atomics, and a notification may arrive twice. It blocks, and
/// throws the last failure. A peer that has restarted is a failure, since its memory is new.
FARPOINT_API void with_failover(
    const Node& node, std::string_view peer, std::string_view segment,
    const std::function<Request<>(const Endpoint&, const RemoteSegment&)>& transfer,
    const FailoverOptions& options = {});

}  // namespace farpoint
