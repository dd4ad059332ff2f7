#include "ucp/compat/uct_abi.hpp"

#include "base/assert.hpp"
#include "base/format.hpp"
#include "ucp/compat/config_tables.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/compat/version.hpp"

namespace farpoint::ucp::compat {
namespace {

constexpr unsigned newest_compared_minor = 22;

/// Earlier versions do not know the prefix of the transport's own table, and need `inner_name`.
void set_default(uct_iface_config_t& config, const char* name, const char* inner_name,
                 const char* value) {
  if (!setting_exists(name) || set_in_environment(name)) return;
  const bool changed = uct_config_modify(&config, name, value) == UCS_OK ||
                       uct_config_modify(&config, inner_name, value) == UCS_OK;
  FARPOINT_ASSERT(changed);
}

}  // namespace

void require_known_uct() {
  std::array<unsigned, 3> loaded{};
  ucp_get_version(loaded.data(), &loaded[1], &loaded[2]);
  if (loaded[0] == UCT_VERNO_MAJOR && loaded[1] == UCT_VERNO_MINOR) return;
  if (UCT_API <= UCT_VERSION(1, newest_compared_minor) && older_than(newest_compared_minor + 1))
    return;
  throw make_error(
      errc::unsupported,
      "Farpoint was built with UCX {} and has loaded {}, whose UCT structs may differ; "
      "build it with the UCX that it runs with",
      UCT_VERNO_STRING, ucp_get_version_string());
}

std::size_t progress_callback_stride() {
  constexpr std::size_t two_pointers = 2 * sizeof(void*);
  if (older_than(16)) return two_pointers + 2 * sizeof(int);
  return older_than(newest_compared_minor + 1) ? two_pointers : sizeof(ucs_callbackq_elem_t);
}

ucs_status_t pack_key(uct_md_h domain, uct_mem_h registration, std::span<std::byte> range,
                      void* key) {
  ucs_status_t (*pack_range)(uct_md_h, uct_mem_h, void*, std::size_t, const void*, void*) = nullptr;
  if (older_than(16) || !find_symbol("uct_md_mkey_pack_v2", pack_range))
    return uct_md_mkey_pack(domain, registration, key);
  const std::array<std::uint64_t, 8> empty_params{};
  return pack_range(domain, registration, range.data(), range.size(), empty_params.data(), key);
}

void set_interface_defaults(uct_iface_config_t& config, const std::string& transport,
                            const std::string& device) {
  // A blocking connect outlasts every timeout.
  if (transport == "tcp") set_default(config, "TCP_CONN_NB", "CONN_NB", "y");
  // UCX 1.13 otherwise drops the ud packets that Soft-RoCE delivers.
  if (transport == "ud_verbs" && device.starts_with("rxe"))
    set_default(config, "UD_VERBS_ETH_DGID_CHECK", "UD_ETH_DGID_CHECK", "n");
}

}  // namespace farpoint::ucp::compat
