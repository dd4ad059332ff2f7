#pragma once

// UCP's error handling modes.

#include <ucp/api/ucp.h>

#include <string_view>

#include "farpoint/ucp/endpoint.hpp"

namespace farpoint::ucp::compat {

/// Sets the mode in `params`, or throws an error that starts with `what` if the loaded UCX lacks
/// it.
void set_error_handling(ucp_ep_params_t& params, ErrorHandling mode, std::string_view what);

}  // namespace farpoint::ucp::compat
