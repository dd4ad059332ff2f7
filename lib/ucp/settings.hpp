#pragma once

#include <ucp/api/ucp.h>

#include "farpoint/ucp/context.hpp"

namespace farpoint::ucp::detail {

/// Gives `config` the options' overrides and defaults, and returns those that it applied.
Config apply_settings(ucp_config_t& config, const ContextOptions& options);

}  // namespace farpoint::ucp::detail
