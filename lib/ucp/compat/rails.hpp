#pragma once

// The workarounds for UCX that lib/transfer needs. This header includes none of UCX's.

#include "farpoint/base/time.hpp"
#include "farpoint/ucp/context.hpp"

namespace farpoint::ucp::compat {

/// Adds the settings that avoid UCX's bugs on a rail. `family` is `rc`, `ud`, `tcp` and so on.
void add_workaround_settings(Config& defaults, std::string_view family, std::string_view device);

/// Lets a context's GID index be set although UCX_IB_ROCE_SUBNETS is. From 1.18 on, UCX refuses the
/// two together, so the caller must have applied that variable to its choice.
void allow_gid_index(Config& overrides);

/// Removes the transports that this UCX lists but that cannot carry a rail. In 1.19, srd can
/// neither flush nor put.
void drop_unfinished_transports(std::vector<Resource>& resources);

/// Whether two results of `ucp::version()` agree on UCX's internal formats. Versions differ in the
/// layout of shared memory, in how they recognise their own host's loopback, and in packed keys.
inline bool same_internal_formats(std::string_view a, std::string_view b) { return a == b; }

/// Returns a worker's address with a different worker id. UCX pairs the Nth endpoints that two
/// workers create to each other. Closing one then breaks the other, and 1.13 aborts if that happens
/// during wire-up. An endpoint to the returned address is never paired.
std::vector<std::byte> unpaired_address(std::span<const std::byte> address);

/// How long to wait for operations after a forced close: UCX 1.13 never completes a flush that was
/// still queued then. A closed endpoint moves no more bytes, apart from a NIC's last packets.
inline Duration forced_close_timeout(bool nic_does_rma) {
  return std::chrono::milliseconds(nic_does_rma ? 500 : 10);
}

/// Whether a get may write to its buffer after a forced close. UCX 1.13 cannot close an endpoint
/// over shared memory while a stopped peer's queue is full.
inline bool get_may_outlive_close(std::string_view family) { return family == "shm"; }

/// Counts the calls of `accept` that failed in UCX's tcp transport, as when descriptors run out.
/// All versions then close that worker's listening socket for good, and only log it.
unsigned failed_tcp_accepts();

}  // namespace farpoint::ucp::compat
