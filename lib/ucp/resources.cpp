// What UCP does not tell is asked of UCT, the layer below it.

#include "ucp/resources.hpp"

#include <ucs/config/parser.h>
#include <uct/api/uct.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "ucp/errors.hpp"

namespace farpoint::ucp {
namespace {

struct Domain {
  uct_component_h component;
  std::string name;
};

std::vector<uct_component_h> list_components() {
  uct_component_h* list = nullptr;
  unsigned count = 0;
  detail::set_up("cannot load UCX's transports",
                 [&] { return uct_query_components(&list, &count); });
  const std::unique_ptr<uct_component_h, void (*)(uct_component_h*)> owner(
      list, uct_release_component_list);
  return {list, list + count};
}

std::vector<Domain> list_domains() {
  const SignalBlock block;
  std::vector<Domain> domains;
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

const std::vector<Domain>& first_domains() {
  static const std::vector<Domain>& domains = *new std::vector(list_domains());
  return domains;
}

using OpenDomain = std::unique_ptr<uct_md, void (*)(uct_md_h)>;

/// Null if it cannot be opened, in which case UCP passes over it too.
OpenDomain open(const Domain& domain) {
  const SignalBlock block;
  const detail::Complaints quiet(detail::Complaints::Warnings::hide);
  uct_md_config_t* config = nullptr;
  uct_md_h opened = nullptr;
  if (uct_md_config_read(domain.component, nullptr, nullptr, &config) == UCS_OK) {
    if (uct_md_open(domain.component, domain.name.c_str(), config, &opened) != UCS_OK) {
      opened = nullptr;
    }
    uct_config_release(config);
  }
  return {opened, uct_md_close};
}

std::vector<Resource> survey() {
  detail::load_transports();
  std::vector<Resource> all;
  for (const Domain& domain : list_domains()) {
    const OpenDomain opened = open(domain);
    uct_tl_resource_desc_t* list = nullptr;
    unsigned count = 0;
    if (!opened || uct_md_query_tl_resources(opened.get(), &list, &count) != UCS_OK) continue;
    for (const auto& found : std::span(list, count)) all.push_back({found.tl_name, found.dev_name});
    uct_release_tl_resource_list(list);
  }
  return all;
}

struct LastSurvey {
  std::mutex mutex;
  std::optional<std::vector<Resource>> resources;
};

// Never destroyed: a node may still be rebuilding a rail during exit.
LastSurvey& last_survey() {
  static LastSurvey& last = *new LastSurvey;
  return last;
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
  LastSurvey& last = last_survey();
  const std::lock_guard lock(last.mutex);
  if (!last.resources) last.resources = survey();
  return *last.resources;
}

std::vector<Resource> refresh_resources() {
  LastSurvey& last = last_survey();
  const std::lock_guard lock(last.mutex);
  return last.resources.emplace(survey());
}

bool detail::has_verbs() {
  return std::ranges::any_of(list_components(), [](uct_component_h component) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
    return uct_component_query(component, &attributes) == UCS_OK &&
           std::string_view(attributes.name) == "ib";
  });
}

void detail::load_transports() { first_domains(); }

detail::TcpSettings detail::read_tcp_settings(const Config& applied) {
  for (const Domain& domain : first_domains()) {
    if (domain.name != "tcp") continue;
    const OpenDomain opened = open(domain);
    if (!opened) continue;
    uct_iface_config_t* config = nullptr;
    set_up("cannot read UCX's tcp settings", [&] {
      return uct_md_iface_config_read(opened.get(), "tcp", nullptr, nullptr, &config);
    });
    const std::unique_ptr<uct_iface_config_t, void (*)(void*)> owner(config, uct_config_release);
    return {.segments = {.tx = parse_memunits(tcp_setting(config, applied, "TX_SEG_SIZE")),
                         .rx = parse_memunits(tcp_setting(config, applied, "RX_SEG_SIZE"))},
            .families = tcp_setting(config, applied, "AF_PRIO")};
  }
  return {};
}

}  // namespace farpoint::ucp
