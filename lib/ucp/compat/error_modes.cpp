#include "ucp/compat/error_modes.hpp"

#include <cstring>

#include "base/format.hpp"
#include "ucp/compat/version.hpp"

namespace farpoint::ucp::compat {

static_assert(static_cast<int>(ErrorHandling::none) == UCP_ERR_HANDLING_MODE_NONE &&
              static_cast<int>(ErrorHandling::peer) == UCP_ERR_HANDLING_MODE_PEER);

void set_error_handling(ucp_ep_params_t& params, ErrorHandling mode, std::string_view what) {
  if (mode < ErrorHandling::none || mode > ErrorHandling::failover)
    throw make_error(errc::invalid_argument, "{}: the mode is no ErrorHandling", what);
  if (mode == ErrorHandling::failover && older_than(21)) {
    throw make_error(errc::unsupported,
                     "{}: ErrorHandling::failover needs UCX 1.21 or later, and this is UCX {}; use "
                     "ErrorHandling::peer",
                     what, ucp_get_version_string());
  }
  // UCX numbers the modes alike. Its older headers lack the third, which their enum cannot hold.
  static_assert(sizeof params.err_mode == sizeof mode);
  std::memcpy(&params.err_mode, &mode, sizeof mode);
}

}  // namespace farpoint::ucp::compat
