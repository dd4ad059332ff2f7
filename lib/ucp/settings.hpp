#pragma once

#include <ucp/api/ucp.h>

#include "farpoint/ucp/context.hpp"

namespace farpoint::ucp::detail {

/// Gives `config` the options' overrides and defaults, and returns those that it applied.
Config apply_settings(ucp_config_t& config, const ContextOptions& options);

/// Whether an endpoint with ErrorHandling::peer can do atomics under these settings.
bool has_atomics_with_error_handling(const ucp_config_t& config);

/// Whether UCX may abort when an endpoint fails with a wire-up message queued.
bool aborts_on_queued_wire_up();

}  // namespace farpoint::ucp::detail
