#pragma once

#include "farpoint/ucp/context.hpp"

namespace farpoint::ucp::detail {

/// Loads UCX's transport modules, which brings their settings into its tables.
void load_transports();

/// Whether its module for verbs is there and loads, with or without a device.
bool has_verbs();

struct TcpSettings {
  TcpSegments segments;
  std::string families;  ///< TCP_AF_PRIO.
};

/// What a tcp interface would use if it were opened now with `applied` on top of the environment.
TcpSettings read_tcp_settings(const Config& applied);

}  // namespace farpoint::ucp::detail
