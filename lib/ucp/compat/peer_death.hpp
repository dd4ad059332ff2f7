#pragma once

// Keeps UCX's tcp transport from crashing the process when a peer dies. Endpoints need this whether
// they come from a worker's address or from a listener.

#include <ucp/api/ucp.h>

#include "farpoint/ucp/context.hpp"
#include "ucp/compat/partial_messages.hpp"

namespace farpoint::ucp::compat {

/// Each of UCX's requests has this much room for Farpoint, which is zero in a new one.
inline constexpr std::size_t request_link_size = sizeof(void*);

/// Adds what a new context needs to its parameters and to its default settings.
void prepare_for_peer_deaths(ucp_params_t& params, Config& defaults);

/// Whether the context should be made again with RCACHE_ENABLE=n. From 1.16, a failed rendezvous in
/// a registered range ends only when the range is unmapped, which crashes if the worker is gone by
/// then. Contexts whose transports pin memory keep the cache, because they are slow without it.
bool better_without_registration_cache(ucp_context_h context);

/// Must be called before the context has a worker. This redirects some of
/// UCX's calls for the rest of the process, or logs a warning if it cannot.
void guard_against_peer_deaths(ucp_context_h context);

/// Surrounds a call in which UCX handles what has arrived for the worker of `messages`. Meanwhile,
/// a send that finds its peer dead does not fail: a later progress finds that failure.
class ProgressGuard {
 public:
  /// With null, it suspends an outer guard.
  explicit ProgressGuard(PartialMessages* messages);
  ProgressGuard(const ProgressGuard&) = delete;
  ProgressGuard& operator=(const ProgressGuard&) = delete;
  ~ProgressGuard();

  /// Returns what this thread's innermost guard was given, or null.
  static PartialMessages* current();

 private:
  PartialMessages* outer_;
};

/// Replaces ucp_worker_progress for the worker of `messages`.
unsigned guarded_progress(PartialMessages& messages) noexcept;

}  // namespace farpoint::ucp::compat
