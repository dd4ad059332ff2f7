#pragma once

#include <ucs/type/status.h>

#include <string_view>

#include "base/system.hpp"
#include "farpoint/ucp/types.hpp"
#include "ucp/guest.hpp"

namespace farpoint::ucp::detail {

errc to_errc(ucs_status_t status);

inline Status to_status(ucs_status_t status) {
  return status == UCS_OK ? Status() : Status(to_errc(status));
}

/// "`what`: why", with the cure if a limit was hit.
Error ucx_error(ucs_status_t status, std::string_view what, std::string_view complaints = {});

/// Makes a UCX call that sets something up, and throws if it fails.
template <class Call>
void set_up(std::string_view what, Call call) {
  const SignalBlock block;  // The call may start UCX's thread.
  const Complaints complaints;
  const ucs_status_t status = call();
  if (status != UCS_OK) throw ucx_error(status, what, complaints.text());
}

}  // namespace farpoint::ucp::detail
