#pragma once

#include "farpoint/ucp/context.hpp"

namespace farpoint::ucp::detail {

/// Loads UCX's transport modules, which brings their settings into its tables.
void load_transports();

/// What a tcp interface would use if it were opened now with `applied` on top of the environment.
TcpSegments read_tcp_segments(const Config& applied);

}  // namespace farpoint::ucp::detail
