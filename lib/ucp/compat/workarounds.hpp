#pragma once

// The thin layer's workarounds for UCX, apart from those for settings, atomics and dead peers.

#include <ucp/api/ucp.h>

#include <optional>
#include <set>

#include "base/network.hpp"
#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp::compat {

/// UCX 1.13 does not report the tag and size of a receive that completes immediately. This makes
/// every receive complete through its callback, which gets both.
inline void always_report_tag(ucp_request_param_t& param) {
  param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
}

/// Over shared memory, UCX 1.13 reports success for a flush that a forced close interrupted.
inline Status status_after_forced_close(Status reported) {
  return reported.ok() ? errc::cancelled : reported;
}

/// UCX's call wants the endpoint, which may be gone by now, but reads only its worker from it. That
/// is the first field of an endpoint in all versions.
inline void release_stream_data(ucp_worker_h worker, const std::byte* data) {
  ucp_stream_data_release(reinterpret_cast<ucp_ep_h>(&worker), const_cast<std::byte*>(data));
}

/// Replaces ucp_cleanup if a worker was destroyed with requests pending. UCX never deregisters
/// their memory, and 1.13 aborts when it closes a NIC that still has registrations. It also
/// serves for a context that was inherited across a fork.
void keep_context_until_exit(ucp_context_h context);

/// Loading libucs installs a handler for SIGHUP, and on 1.13 also for SIGILL, SIGSEGV, SIGBUS and
/// SIGFPE, which a JVM needs. This removes them, unless a `UCX_` variable asks for them.
void restore_signal_handlers();

/// Whether PROTO_ENABLE is on, as it is by default from 1.16.
bool uses_new_protocols(const ucp_config_t& config);

/// UCX 1.20 takes the id in a loopback peer's address for an IP address, and finds no route to it.
/// This skips that check for `lo`, as later versions do.
void allow_tcp_on_loopback();

/// Returns the names of the context's transports, which no query of UCP tells.
std::set<std::string> transports_of(ucp_context_h context);

/// The only address family that is safe on this context, or AF_UNSPEC if both are. In all versions,
/// a tcp transport that uses IPv4 writes an IPv6 peer's address past the end of its endpoint.
int safe_address_family(ucp_context_h context, std::string_view tcp_af_prio);

/// The kernel can bind to an address that no interface has, such as 127.0.0.2. All versions of UCX
/// then drop the connection without reporting an error.
bool can_connect_from(const IpAddress& local);

/// Before 1.17, an accept fails without answering the client if the request came over a device that
/// the context lacks. This returns that device's name in such a case.
std::optional<std::string> missing_device(ucp_context_h context, ucp_conn_request_h request);

/// Widens a range to the huge pages in which it starts and ends, if any. After `ibv_fork_init`,
/// which UCX 1.13 always calls, libibverbs cannot register part of such a page. This is slow.
std::span<std::byte> whole_huge_pages(std::span<std::byte> bytes);

/// Must see every error that Farpoint causes in UCX's log, which is the only source for
/// `failed_tcp_accepts`.
void inspect_log_line(std::string_view line);

}  // namespace farpoint::ucp::compat
