#pragma once

// UCX makes an endpoint of its own for a peer that connects by worker address, and frees it without
// a callback when that peer fails. This file tells when such an endpoint must no longer be used.

#include <ucp/api/ucp.h>

#include <memory>

#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp::compat {

/// The lock of the endpoint's worker guards it.
struct EndpointWatch {
  Status status;  // It is ok until the endpoint ends.
  std::weak_ptr<detail::ReplyState> handles;
};

/// Returns the one watch of a live endpoint. It throws `unsupported` if UCX's calls cannot be
/// redirected.
std::shared_ptr<EndpointWatch> watch_endpoint(ucp_ep_h endpoint);

/// Reports the end of an endpoint that Farpoint made, which UCX frees only later.
void endpoint_ended(ucp_ep_h endpoint, Status status);

}  // namespace farpoint::ucp::compat
