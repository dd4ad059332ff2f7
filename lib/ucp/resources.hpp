#pragma once

#include "farpoint/ucp/context.hpp"

struct uct_component;
struct uct_md;

namespace farpoint::ucp::detail {

/// Opens the memory domain that has the resource, and returns it after its component. The caller
/// must close it. Both are null if there is none.
std::pair<uct_component*, uct_md*> open_domain_of(const Resource& resource);

/// Loads UCX's transport modules. UCX knows a transport's settings only after that.
void load_transports();

/// Whether UCX's verbs module is installed and loads, with or without a device.
bool has_verbs();

struct TcpSettings {
  TcpSegments segments;
  std::string families;  ///< The value of TCP_AF_PRIO.
};

/// Returns the tcp transport's settings, where `applied` takes precedence over the environment.
TcpSettings read_tcp_settings(const Config& applied);

}  // namespace farpoint::ucp::detail
