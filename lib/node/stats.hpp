#pragma once

#include "farpoint/node/node.hpp"

namespace farpoint::detail {

/// Asks the Endpoint's peer for its statistics. `farpoint stat` uses this.
Request<Stats> peer_stats(const Endpoint& endpoint);

}  // namespace farpoint::detail
