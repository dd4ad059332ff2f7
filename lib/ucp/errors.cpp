#include "ucp/errors.hpp"

#include <sys/resource.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ucp/compat/error_modes.hpp"

namespace farpoint::ucp::detail {

errc to_errc(ucs_status_t status) {
  switch (status) {
    case UCS_ERR_CANCELED:
      return errc::cancelled;
    case UCS_ERR_MESSAGE_TRUNCATED:
      return errc::truncated;
    case UCS_ERR_CONNECTION_RESET:
    case UCS_ERR_ENDPOINT_TIMEOUT:
      return errc::peer_lost;
    case UCS_ERR_UNREACHABLE:
    case UCS_ERR_NOT_CONNECTED:
    case UCS_ERR_REJECTED:
      return errc::unreachable;
    case UCS_ERR_TIMED_OUT:
      return errc::timed_out;
    case UCS_ERR_INVALID_PARAM:
    case UCS_ERR_INVALID_ADDR:
      return errc::invalid_argument;
    case UCS_ERR_UNSUPPORTED:
    case UCS_ERR_NOT_IMPLEMENTED:
      return errc::unsupported;
    case UCS_ERR_NO_MEMORY:
    case UCS_ERR_NO_RESOURCE:
    case UCS_ERR_EXCEEDS_LIMIT:
      return errc::resource_limit;
    case UCS_ERR_NO_DEVICE:
    case UCS_ERR_NO_ELEM:
      return errc::not_found;
    case UCS_ERR_BUSY:
      return errc::name_taken;
    case UCS_ERR_OUT_OF_RANGE:
      return errc::out_of_bounds;
    default:
      return UCS_IS_LINK_ERROR(status) || UCS_IS_ENDPOINT_ERROR(status) ? errc::peer_lost
                                                                        : errc::io_error;
  }
}

Error ucx_error(ucs_status_t status, std::string_view what, std::string_view logged) {
  // UCX returns an I/O error when descriptors or locked memory run out. Only its log says which.
  const auto mentions = [&](const char* text) { return logged.find(text) != std::string::npos; };
  if (mentions("Too many open files")) return system_error(what, EMFILE);
  if (const auto modes = compat::explain_differing_modes(logged))
    return make_error(errc::incompatible_peer, "{}: {}", what, *modes);
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  if (mentions("locked memory") && locked.rlim_cur != RLIM_INFINITY) {
    return make_error(errc::resource_limit,
                      "{}: the limit on locked memory (RLIMIT_MEMLOCK) is {}; raise it with "
                      "`ulimit -l unlimited`, or `--ulimit memlock=-1` for a container",
                      what, format_size(locked.rlim_cur));
  }
  if (logged.empty()) return make_error(to_errc(status), "{}: {}", what, ucs_status_string(status));
  const char* advice = "";
  if (mentions("no peer failure handler")) {
    advice = "; allow another transport, or use ErrorHandling::none";
  } else if (mentions("no send completion event")) {
    advice = "; allow another transport, or turn the wakeup feature off";
  }
  return make_error(to_errc(status), "{}: {} (UCX says: {}){}", what, ucs_status_string(status),
                    logged, advice);
}

Error endpoint_error(std::string_view what, Status status) {
  return make_error(status.error(), "{}: the endpoint has ended ({})", what,
                    status.error().message());
}

}  // namespace farpoint::ucp::detail
