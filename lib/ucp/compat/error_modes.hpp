#pragma once

// UCP's error handling modes. Only UCX's log tells that the two ends of a connection differ in
// them.

#include <ucp/api/ucp.h>

#include <optional>
#include <string>
#include <string_view>

#include "farpoint/ucp/endpoint.hpp"

namespace farpoint::ucp::compat {

/// Sets the mode in `params`, or throws an error that starts with `what` if the loaded UCX lacks
/// it.
void set_error_handling(ucp_ep_params_t& params, ErrorHandling mode, std::string_view what);

/// Whether UCX can send only active messages, puts and gets in that mode. Anything else would make
/// it fail the endpoint as if the peer had died.
bool has_few_protocols(ErrorHandling mode);

/// Returns the mode's name, such as `ErrorHandling::peer`.
std::string name_of(ErrorHandling mode);

/// If UCX's log of a failed ucp_ep_create shows that the peer has another mode, this returns an
/// explanation that names both.
std::optional<std::string> explain_differing_modes(std::string_view logged);

/// Must see the errors that UCX logs outside a set-up call, where they are about a live endpoint.
void note_differing_modes(std::string_view line);
/// Whether that endpoint is failing because the peer has another mode.
bool has_differing_modes(ucp_ep_h endpoint);
/// Returns the explanation for such an endpoint, and forgets it.
std::optional<std::string> take_differing_modes(ucp_ep_h endpoint);

}  // namespace farpoint::ucp::compat
