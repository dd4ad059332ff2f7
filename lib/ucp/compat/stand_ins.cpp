// UCX crashes when a peer dies during a wire-up over tcp, and no setting or order of calls avoids
// it. So the dynamic linker gives UCX these functions in place of its own, which they then
// call.

#include "ucp/compat/stand_ins.hpp"

#include <dlfcn.h>
#include <uct/api/uct.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "farpoint/base/api.hpp"
#include "ucp/compat/version.hpp"

namespace farpoint::ucp::detail {
namespace {

thread_local bool wiring_up = false;
thread_local unsigned separating = 0;

template <class Function>
Function* original(Function* /*stand_in*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

void link_stand_ins() {}

SeparateSockets::SeparateSockets() { ++separating; }

SeparateSockets::~SeparateSockets() { --separating; }

// Finds the connection of the other direction.
extern "C" FARPOINT_API void* uct_tcp_cm_get_ep(void* iface, const void* address,
                                                std::uint64_t number, std::uint8_t direction) {
  static auto* const own = original(uct_tcp_cm_get_ep, __func__);
  return separating == 0 ? own(iface, address, number, direction) : nullptr;
}

extern "C" FARPOINT_API ucs_status_t ucp_wireup_msg_progress(uct_pending_req_t* request) {
  static auto* const own = original(ucp_wireup_msg_progress, __func__);
  const bool outer = std::exchange(wiring_up, true);
  const ucs_status_t status = own(request);
  wiring_up = outer;
  return status;
}

// A failure here would free the endpoint under the wire-up that is using it. So the socket seems
// full for now, and fails when UCX next tries it from its progress.
extern "C" FARPOINT_API ucs_status_t ucs_socket_send_nb(int fd, const void* data, size_t* length) {
  static auto* const own = original(ucs_socket_send_nb, __func__);
  const ucs_status_t status = own(fd, data, length);
  if (status == UCS_OK || !wiring_up) return status;
  *length = 0;
  return UCS_ERR_NO_PROGRESS;
}

// 1.13 asserts here that a failed endpoint has no wire-up request or reply queued, yet it has one
// whenever its socket was still connecting. Only UCX could free that message, so it joins a list.
extern "C" FARPOINT_API void ucp_ep_err_pending_purge(uct_pending_req_t* request, void* status) {
  static auto* const own = original(ucp_ep_err_pending_purge, __func__);
  if (request->func != ucp_wireup_msg_progress || !compat::older_than(14)) {
    own(request, status);
    return;
  }
  static std::atomic<void*> abandoned = nullptr;
  const void* const earlier = abandoned.exchange(request);
  std::memcpy(request->priv, &earlier, sizeof earlier);
}

}  // namespace farpoint::ucp::detail
