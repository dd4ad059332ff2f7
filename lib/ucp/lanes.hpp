#pragma once

#include <ucp/api/ucp.h>

#include <string>

namespace farpoint::ucp::detail {

/// The transport that UCX prefers for the endpoint's atomics; empty if it sends them as messages.
std::string atomic_transport(ucp_ep_h endpoint);

}  // namespace farpoint::ucp::detail
