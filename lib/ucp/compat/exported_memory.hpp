#pragma once

// Exported memory handles, which work from UCX 1.15 and which the headers of 1.13 do not declare.

#include <ucp/api/ucp.h>

#include <span>
#include <string_view>
#include <vector>

namespace farpoint::ucp::compat {

/// Returns UCP's feature bit, or 0 if the loaded UCX has none.
std::uint64_t exported_memory_feature();

/// These two throw an error that starts with `what`.
std::vector<std::byte> export_handle(ucp_mem_h memory, std::string_view what);
ucp_mem_h import_handle(ucp_context_h context, std::span<const std::byte> handle,
                        std::string_view what);

}  // namespace farpoint::ucp::compat
