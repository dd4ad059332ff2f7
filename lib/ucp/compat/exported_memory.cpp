#include "ucp/compat/exported_memory.hpp"

#include "base/format.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/compat/version.hpp"
#include "ucp/errors.hpp"

namespace farpoint::ucp::compat {
namespace {

/// UCX's `ucp_memh_pack_params_t`, asking for an export.
struct ExportParams {
  std::uint64_t field_mask = UCS_BIT(0);
  std::uint64_t flags = UCS_BIT(0);
};

/// UCX's `ucp_mem_map_params_t`, with only the field for an exported handle in its mask.
struct ImportParams {
  std::uint64_t field_mask = UCS_BIT(5);
  void* address = nullptr;
  std::size_t length = 0;
  unsigned flags = 0;
  unsigned protection = 0;
  ucs_memory_type_t memory_type = UCS_MEMORY_TYPE_HOST;
  const void* handle = nullptr;
};
static_assert(offsetof(ImportParams, memory_type) == offsetof(ucp_mem_map_params_t, memory_type));

// 1.14 has the calls, but they do nothing yet.
bool has_exported_memory() { return !older_than(15); }

Error no_exported_memory(std::string_view what) {
  return make_error(errc::unsupported, "{}: that needs UCX 1.15 or later, and this is UCX {}", what,
                    ucp_get_version_string());
}

}  // namespace

std::uint64_t exported_memory_feature() { return has_exported_memory() ? UCS_BIT(7) : 0; }

std::vector<std::byte> export_handle(ucp_mem_h memory, std::string_view what) {
  ucs_status_t (*pack)(ucp_mem_h, const ExportParams*, void**, std::size_t*) = nullptr;
  void (*release)(void*, const std::uint64_t* field_mask) = nullptr;
  if (!has_exported_memory() || !find_symbol("ucp_memh_pack", pack) ||
      !find_symbol("ucp_memh_buffer_release", release))
    throw no_exported_memory(what);
  detail::LogCapture log;
  const ExportParams params;
  void* packed = nullptr;
  std::size_t size = 0;
  const ucs_status_t status = pack(memory, &params, &packed, &size);
  if (status == UCS_ERR_UNSUPPORTED) {
    throw make_error(errc::unsupported,
                     "{}: none of the context's devices can share a memory key with another "
                     "process; UCX needs an mlx5 NIC with DEVX and cross-GVMI keys for that",
                     what);
  }
  if (status != UCS_OK) throw detail::ucx_error(status, what, log.text);
  const auto* const first = static_cast<const std::byte*>(packed);
  std::vector<std::byte> handle(first, first + size);
  const std::uint64_t no_fields = 0;
  release(packed, &no_fields);
  return handle;
}

ucp_mem_h import_handle(ucp_context_h context, std::span<const std::byte> handle,
                        std::string_view what) {
  if (!has_exported_memory()) throw no_exported_memory(what);
  detail::LogCapture log;
  const ImportParams params{.handle = handle.data()};
  ucp_mem_h memory = nullptr;
  const ucs_status_t status =
      ucp_mem_map(context, reinterpret_cast<const ucp_mem_map_params_t*>(&params), &memory);
  if (status == UCS_ERR_UNREACHABLE) {
    throw make_error(errc::unsupported,
                     "{}: none of the context's devices is the NIC that exported it", what);
  }
  if (status != UCS_OK) throw detail::ucx_error(status, what, log.text);
  return memory;
}

}  // namespace farpoint::ucp::compat
