#pragma once

#include <ucp/api/ucp.h>

namespace farpoint::ucp::compat {

/// Whether the loaded UCX is older than 1.`minor`. One binary runs on every version, so the macros
/// in UCX's headers cannot answer this. Only code in this folder may ask.
inline bool older_than(unsigned minor) {
  unsigned loaded[3] = {};
  ucp_get_version(&loaded[0], &loaded[1], &loaded[2]);
  return loaded[0] == 1 && loaded[1] < minor;
}

}  // namespace farpoint::ucp::compat
