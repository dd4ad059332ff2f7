#include "ucp/compat/endpoint_ends.hpp"

#include <unordered_map>

#include "ucp/compat/imports.hpp"
#include "ucp/own_calls.hpp"

namespace farpoint::ucp::compat {
namespace {

// The table is never destroyed, because a static worker may be destroyed during exit.
auto& endpoint_watches() {
  static auto& watches = *new std::unordered_map<ucp_ep_h, std::shared_ptr<EndpointWatch>>;
  return watches;
}

void (*ucx_delete_endpoint)(ucp_ep_h) = nullptr;

// In all versions, every endpoint ends here, after its lanes and before its memory is freed.
void delete_endpoint(ucp_ep_h endpoint) {
  endpoint_ended(endpoint, errc::peer_lost);
  ucx_delete_endpoint(endpoint);
}

}  // namespace

std::shared_ptr<EndpointWatch> watch_endpoint(ucp_ep_h endpoint) {
  static const bool redirected = find_symbol("ucp_ep_delete", ucx_delete_endpoint) &&
                                 redirect_import("libucp.so", "ucp_ep_delete", delete_endpoint);
  if (!redirected) {
    throw Error(errc::unsupported,
                "cannot keep a reply endpoint, because Farpoint cannot redirect the calls of "
                "libucp.so; use UCX's shared libraries under their own names");
  }
  const std::scoped_lock lock(detail::tables_mutex());
  std::shared_ptr<EndpointWatch>& watch = endpoint_watches()[endpoint];
  if (!watch) watch = std::make_shared<EndpointWatch>();
  return watch;
}

void endpoint_ended(ucp_ep_h endpoint, Status status) {
  const std::scoped_lock lock(detail::tables_mutex());
  if (const auto ended = endpoint_watches().extract(endpoint)) ended.mapped()->status = status;
}

}  // namespace farpoint::ucp::compat
