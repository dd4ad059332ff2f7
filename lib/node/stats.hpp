#pragma once

#include "farpoint/node/node.hpp"

namespace farpoint::detail {

/// The statistics of the node at the other end, for `farpoint stat`.
Request<Stats> peer_stats(const Endpoint& endpoint);

}  // namespace farpoint::detail
