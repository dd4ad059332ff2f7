#pragma once

#include <ucp/api/ucp.h>

#include <string>

// Settings are named without `UCX_`. A transport's settings exist only once its module is loaded.
namespace farpoint::ucp::compat {

bool setting_exists(const std::string& name);
/// Whether a `UCX_` environment variable sets the setting, under this name or another.
bool set_in_environment(const std::string& name);
/// Changes a setting that exists. Returns false if UCX does not accept the value.
bool modify_setting(ucp_config_t& config, const std::string& name, const std::string& value);
/// Turns PROTO_ENABLE off where it is fatal, with one warning. UCX 1.13 has only a draft of the new
/// protocols, which aborts on a put over tcp.
void turn_off_unfinished_protocols(ucp_config_t& config);

}  // namespace farpoint::ucp::compat
