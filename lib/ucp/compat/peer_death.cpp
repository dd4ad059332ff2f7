#include "ucp/compat/peer_death.hpp"

#include <poll.h>
#include <uct/api/uct.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/format.hpp"
#include "base/log.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/compat/socket_events.hpp"
#include "ucp/compat/version.hpp"
#include "ucp/compat/workarounds.hpp"

extern "C" {
#include <ucs/sys/sock.h>
}

namespace farpoint::ucp::compat {
namespace {

struct ThreadProgress {
  PartialMessages* messages = nullptr;  // Those of the innermost ProgressGuard.
  bool again = false;                   // UCX has left work that must not wait.
};

thread_local ThreadProgress thread_progress;
std::atomic<std::size_t> request_header_size = 0;

// When UCX drops a queued reply to a get, a put or an atomic, it reads the request's datatype,
// which it never set. In memory that is fresh from malloc, that can look like a list to free.
void clear_request(void* request) {
  const std::size_t size = request_header_size;
  std::memset(static_cast<std::byte*>(request) - size, 0, size + request_link_size);
}

// In all versions, a send that fails while UCX handles an event is fatal: a reply to a get, a put
// or an atomic aborts, and a wire-up goes on to use the endpoint that the failure has freed. So a
// dead socket seems full instead. UCX then finds the failure when it next reads from that socket.
ucs_status_t postpone_failure(int fd, ucs_status_t status) {
  if (status == UCS_OK || status == UCS_ERR_NO_PROGRESS || thread_progress.messages == nullptr)
    return status;
  pollfd socket{.fd = fd, .events = 0, .revents = 0};
  const bool dead = poll(&socket, 1, 0) == 1 && (socket.revents & POLLHUP) != 0;
  return dead ? UCS_ERR_NO_PROGRESS : status;
}

ucs_status_t send_bytes_or_postpone(int fd, const void* data, std::size_t* length) {
  return postpone_failure(fd, ucs_socket_send_nb(fd, data, length));
}

ucs_status_t send_list_or_postpone(int fd, iovec* list, std::size_t count, std::size_t* length) {
  return postpone_failure(fd, ucs_socket_sendv_nb(fd, list, count, length));
}

uct_pending_purge_callback_t ucx_purge = nullptr;
uct_pending_callback_t ucx_send_wireup = nullptr;

// 1.13 asserts here that a failed endpoint has no wire-up request or reply queued, yet it has one
// whenever its socket was still connecting. Only UCX could free that message, so it joins a list,
// where a leak checker does not report it.
void purge(uct_pending_req_t* request, void* status) {
  if (request->func != ucx_send_wireup) {
    ucx_purge(request, status);
    return;
  }
  static std::atomic<void*> abandoned = nullptr;
  const void* const earlier = abandoned.exchange(request);
  std::memcpy(request->priv, &earlier, sizeof earlier);
}

bool redirect_libuct() {
  return redirect_import("libuct.so", "ucs_socket_send_nb", send_bytes_or_postpone) &&
         redirect_import("libuct.so", "ucs_socket_sendv_nb", send_list_or_postpone) &&
         follow_socket_events();
}

bool redirect_libucp() {
  if (!older_than(14)) return true;
  const char* const name = "ucp_ep_err_pending_purge";
  return find_symbol(name, ucx_purge) && find_symbol("ucp_wireup_msg_progress", ucx_send_wireup) &&
         redirect_import("libucp.so", name, purge);
}

std::string cannot_redirect(const char* when, const char* library) {
  return fmt::format(
      "UCX may crash this process {}, because Farpoint cannot redirect the calls of {}; use UCX's "
      "shared libraries under their own names, linked without -Bsymbolic",
      when, library);
}

void (*ucx_invalidate)(void* cache, void* region, void (*done)(void*), void* request) = nullptr;

// From 1.16 to 1.21, a failed rendezvous takes its buffer out of the registration cache even if the
// context has none. Without a cache nothing shares the registration, so there is nothing to wait
// for. `done` only schedules the request's completion.
void invalidate(void* cache, void* region, void (*done)(void*), void* request) {
  cache == nullptr ? done(request) : ucx_invalidate(cache, region, done, request);
}

uct_pending_callback_t ucx_resume_flush = nullptr;

// From 1.16, a flush that waited for the wire-up then waits for the next progress, in a queue that
// a forced close does not clear. That progress would use the freed endpoint, so it is made at once.
ucs_status_t resume_flush(uct_pending_req_t* request) {
  const ucs_status_t status = ucx_resume_flush(request);
  if (status == UCS_OK) thread_progress.again = true;
  return status;
}

void redirect_for_all_transports() {
  const char* const cache = "ucs_rcache_region_invalidate";
  const char* const flush = "ucp_ep_flush_progress_pending";
  bool done = true;
  if (!older_than(16) && older_than(22))
    done &= find_symbol(cache, ucx_invalidate) && redirect_import("libucp.so", cache, invalidate);
  if (!older_than(16))
    done &=
        find_symbol(flush, ucx_resume_flush) && redirect_import("libucp.so", flush, resume_flush);
  if (!done) log::warn("{}", cannot_redirect("when an endpoint fails or is closed", "libucp.so"));
}

void redirect_calls() {
  const bool uct = redirect_libuct();
  const bool ucp = redirect_libucp();
  if (!redirect_socket_calls())
    log::info("cannot redirect the calls of libucs.so, so children inherit UCX's sockets");
  if (uct && ucp) return;
  log::warn("{}", cannot_redirect("when a peer dies over tcp", uct ? "libucp.so" : "libuct.so"));
}

[[gnu::noinline]] unsigned finish_guarded_progress(PartialMessages& messages, unsigned events) {
  constexpr int most_repeats = 16;
  for (int repeat = 0; thread_progress.again && repeat < most_repeats; ++repeat) {
    thread_progress.again = false;
    events += ucp_worker_progress(messages.worker());
  }
  return messages.empty() ? events : events + messages.end_lost_receives(events);
}

}  // namespace

void prepare_for_peer_deaths(ucp_params_t& params, Config& defaults) {
  params.field_mask |= UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_SIZE;
  params.request_size = request_link_size;
  params.request_init = clear_request;
  // If a blocking connect succeeds and the first send fails, UCX frees an endpoint that is in use.
  defaults.emplace("TCP_CONN_NB", "y");
}

bool better_without_registration_cache(ucp_context_h context) {
  if (older_than(16)) return false;
  const std::set<std::string> used = transports_of(context);
  const std::set<std::string> never_pinning{"cma", "posix", "self", "sysv", "tcp"};
  return used.contains("tcp") && std::ranges::includes(never_pinning, used);
}

void guard_against_peer_deaths(ucp_context_h context) {
  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
  ucp_context_query(context, &attributes);
  request_header_size = attributes.request_size;
  static std::once_flag on_any_transport;
  std::call_once(on_any_transport, redirect_for_all_transports);
  static std::once_flag once;
  if (transports_of(context).contains("tcp")) std::call_once(once, redirect_calls);
}

ProgressGuard::ProgressGuard(PartialMessages* messages)
    : outer_(std::exchange(thread_progress.messages, messages)) {}

ProgressGuard::~ProgressGuard() { thread_progress.messages = outer_; }

PartialMessages* ProgressGuard::current() { return thread_progress.messages; }

unsigned guarded_progress(PartialMessages& messages) noexcept {
  ThreadProgress* thread = &thread_progress;
  // In a shared library the compiler would otherwise call the dynamic linker for each access.
  asm("" : "+r"(thread));
  PartialMessages* const outer = std::exchange(thread->messages, &messages);
  unsigned events = ucp_worker_progress(messages.worker());
  if (thread->again || !messages.empty()) [[unlikely]]
    events = finish_guarded_progress(messages, events);
  thread->messages = outer;
  return events;
}

}  // namespace farpoint::ucp::compat
