// Asks UCT, the layer below UCP, for the devices and settings that UCP does not report.

#include "ucp/resources.hpp"

#include <ucs/config/parser.h>
#include <uct/api/uct.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "ucp/compat/async_thread.hpp"
#include "ucp/errors.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

struct MemoryDomain {
  uct_component_h component;
  std::string name;
};

std::vector<uct_component_h> list_components() {
  const OwnCall call;
  compat::prepare_async_thread();
  uct_component_h* list = nullptr;
  unsigned count = 0;
  call_or_throw("cannot load UCX's transports",
                [&] { return uct_query_components(&list, &count); });
  const Owned<uct_component_h, uct_release_component_list> owner(list);
  return {list, list + count};
}

std::vector<MemoryDomain> list_domains() {
  const SignalBlock block;
  std::vector<MemoryDomain> domains;
  for (uct_component_h component : list_components()) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    if (uct_component_query(component, &attributes) != UCS_OK) continue;
    std::vector<uct_md_resource_desc_t> found(attributes.md_resource_count);
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attributes.md_resources = found.data();
    if (found.empty() || uct_component_query(component, &attributes) != UCS_OK) continue;
    for (const auto& domain : found) domains.push_back({component, domain.md_name});
  }
  return domains;
}

const std::vector<MemoryDomain>& cached_domains() {
  static const std::vector<MemoryDomain>& domains = *new std::vector(list_domains());
  return domains;
}

using OpenDomain = Owned<uct_md, uct_md_close>;

/// Returns null if the domain cannot be opened. UCP skips such a domain too.
OpenDomain open(const MemoryDomain& domain) {
  const SignalBlock block;
  LogCapture log(LogCapture::hide_warnings);
  uct_md_config_t* config = nullptr;
  uct_md_h opened = nullptr;
  if (uct_md_config_read(domain.component, nullptr, nullptr, &config) == UCS_OK) {
    if (uct_md_open(domain.component, domain.name.c_str(), config, &opened) != UCS_OK)
      opened = nullptr;
    uct_config_release(config);
  }
  return OpenDomain(opened);
}

/// Only an open domain tells which transports and devices it has.
std::vector<Resource> resources_of(const OpenDomain& domain) {
  uct_tl_resource_desc_t* list = nullptr;
  unsigned count = 0;
  if (!domain || uct_md_query_tl_resources(domain.get(), &list, &count) != UCS_OK) return {};
  const Owned<uct_tl_resource_desc_t, uct_release_tl_resource_list> owner(list);
  std::vector<Resource> all;
  for (const auto& found : std::span(list, count)) all.push_back({found.tl_name, found.dev_name});
  return all;
}

std::vector<Resource> query_resources() {
  std::vector<Resource> all;
  for (const MemoryDomain& domain : list_domains())
    std::ranges::move(resources_of(open(domain)), std::back_inserter(all));
  return all;
}

struct ResourceCache {
  std::mutex mutex;
  std::optional<std::vector<Resource>> resources;
};

// The cache is never destroyed, because a node may still be rebuilding a rail during exit.
ResourceCache& resource_cache() {
  static ResourceCache& cache = *new ResourceCache;
  return cache;
}

std::string tcp_setting(uct_iface_config_t* config, const Config& applied, const char* name) {
  const auto own = applied.find(std::string("TCP_") + name);
  if (own != applied.end()) return own->second;
  std::array<char, 64> read{};
  uct_config_get(config, name, read.data(), read.size());
  return read.data();
}

std::size_t parse_memunits(const std::string& text) {
  std::size_t size = 0;
  ucs_config_sscanf_memunits(text.c_str(), &size, nullptr);
  return size;
}

}  // namespace

std::vector<Resource> resources() {
  const OwnCall call;
  ResourceCache& cache = resource_cache();
  const std::lock_guard lock(cache.mutex);
  if (!cache.resources) cache.resources = query_resources();
  return *cache.resources;
}

std::vector<Resource> refresh_resources() {
  const OwnCall call;
  ResourceCache& cache = resource_cache();
  const std::lock_guard lock(cache.mutex);
  return cache.resources.emplace(query_resources());
}

std::pair<uct_component*, uct_md*> detail::open_domain_of(const Resource& resource) {
  const auto is_wanted = [&](const Resource& each) {
    return each.transport == resource.transport && each.device == resource.device;
  };
  for (const MemoryDomain& domain : list_domains()) {
    OpenDomain opened = open(domain);
    if (std::ranges::any_of(resources_of(opened), is_wanted))
      return {domain.component, opened.release()};
  }
  return {};
}

bool detail::has_verbs() {
  return std::ranges::any_of(list_components(), [](uct_component_h component) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
    return uct_component_query(component, &attributes) == UCS_OK &&
           std::string_view(attributes.name) == "ib";
  });
}

void detail::load_transports() { cached_domains(); }

detail::TcpSettings detail::read_tcp_settings(const Config& applied) {
  for (const MemoryDomain& domain : cached_domains()) {
    if (domain.name != "tcp") continue;
    const OpenDomain opened = open(domain);
    if (!opened) continue;
    uct_iface_config_t* config = nullptr;
    call_or_throw("cannot read UCX's tcp settings", [&] {
      return uct_md_iface_config_read(opened.get(), "tcp", nullptr, nullptr, &config);
    });
    const Owned<uct_iface_config_t, uct_config_release> owner(config);
    return {.segments = {.tx = parse_memunits(tcp_setting(config, applied, "TX_SEG_SIZE")),
                         .rx = parse_memunits(tcp_setting(config, applied, "RX_SEG_SIZE"))},
            .families = tcp_setting(config, applied, "AF_PRIO")};
  }
  return {};
}

}  // namespace farpoint::ucp
