#pragma once

// UCT does not keep its ABI from one version to the next. From 1.13 to 1.22, the table of
// operations behind its inline calls is unchanged, and these are the differences that matter.

#include <uct/api/uct.h>

#include <array>
#include <cstddef>
#include <span>
#include <string>

namespace farpoint::ucp::compat {

/// Throws `unsupported` if the loaded UCX is not the one that Farpoint was built with, and either
/// is newer than those whose structs have been compared.
void require_known_uct();

/// A struct that UCT fills, with room for the fields that a later version appends. 1.19 added one
/// to `uct_allocated_memory_t`, and 1.22 to `uct_iface_attr_t`.
template <class Struct>
struct Extensible : Struct {
  std::array<std::byte, 64> later_fields;
};

/// The distance between a worker's progress callbacks, which shrank in 1.16.
std::size_t progress_callback_stride();

/// Replaces uct_worker_progress, which is inline and so has the stride of its own version.
inline unsigned progress(uct_worker_h worker, std::size_t stride) {
  unsigned events = 0;
  for (const auto* at = reinterpret_cast<const std::byte*>(&worker->progress_q);; at += stride) {
    const auto* const callback = reinterpret_cast<const ucs_callbackq_elem_t*>(at);
    if (callback->cb == nullptr) return events;
    events += callback->cb(callback->arg);
  }
}

/// Replaces uct_md_mkey_pack. From 1.16 that hides the range from the domain, and cuda_ipc needs
/// it.
ucs_status_t pack_key(uct_md_h domain, uct_mem_h registration, std::span<std::byte> range,
                      void* key);

/// Gives an interface the defaults that a UCP context of Farpoint's has, unless a `UCX_` variable
/// says otherwise.
void set_interface_defaults(uct_iface_config_t& config, const std::string& transport,
                            const std::string& device);

}  // namespace farpoint::ucp::compat
