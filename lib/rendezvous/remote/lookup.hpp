#pragma once

#include "base/network.hpp"
#include "rendezvous/remote/calls.hpp"

namespace farpoint::rendezvous {

/// Returns or throws what `lookup` does, unless the limits end first, as they do when no name
/// server answers. `lookup` may outlive the call, so it must own what it uses. Messages start with
/// `what`.
std::vector<IpAddress> look_up(std::function<std::vector<IpAddress>()> lookup,
                               std::string_view what, const CallLimits& limits);

}  // namespace farpoint::rendezvous
