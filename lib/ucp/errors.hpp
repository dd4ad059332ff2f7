#pragma once

#include <ucs/type/status.h>

#include <string_view>

#include "base/system.hpp"
#include "farpoint/ucp/types.hpp"
#include "ucp/ucx_log.hpp"

namespace farpoint::ucp::detail {

errc to_errc(ucs_status_t status);

inline Status to_status(ucs_status_t status) {
  return status == UCS_OK ? Status() : Status(to_errc(status));
}

/// Builds the message "`what`: reason", and adds advice if UCX's log shows a known cause.
Error ucx_error(ucs_status_t status, std::string_view what, std::string_view logged = {});

/// What a call throws on an endpoint whose `status` is not ok.
Error endpoint_error(std::string_view what, Status status);

/// Makes a set-up call to UCX, and throws if it fails.
template <class Call>
void call_or_throw(std::string_view what, Call call) {
  const SignalBlock block;  // The call may start UCX's async thread, which inherits this mask.
  LogCapture log;
  const ucs_status_t status = call();
  if (status != UCS_OK) throw ucx_error(status, what, log.text);
}

}  // namespace farpoint::ucp::detail
