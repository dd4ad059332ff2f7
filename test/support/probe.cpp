#include <uct/api/uct.h>

#include <span>

#include "support/harness.hpp"

namespace farpoint::test::harness {
namespace {

using Resources = std::vector<std::pair<std::string, std::string>>;

void add_domain(uct_component_h component, const char* name, Resources& found) {
  uct_md_config_t* config = nullptr;
  if (uct_md_config_read(component, nullptr, nullptr, &config) != UCS_OK) return;
  uct_md_h domain = nullptr;
  const ucs_status_t status = uct_md_open(component, name, config, &domain);
  uct_config_release(config);
  if (status != UCS_OK) return;

  uct_tl_resource_desc_t* resources = nullptr;
  unsigned count = 0;
  if (uct_md_query_tl_resources(domain, &resources, &count) == UCS_OK) {
    for (const auto& each : std::span(resources, count)) {
      found.emplace_back(each.tl_name, each.dev_name);
    }
    uct_release_tl_resource_list(resources);
  }
  uct_md_close(domain);
}

}  // namespace

Resources ucx_resources() {
  Resources found;
  uct_component_h* components = nullptr;
  unsigned count = 0;
  if (uct_query_components(&components, &count) != UCS_OK) return found;
  for (uct_component_h component : std::span(components, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    if (uct_component_query(component, &attributes) != UCS_OK) continue;
    std::vector<uct_md_resource_desc_t> domains(attributes.md_resource_count);
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attributes.md_resources = domains.data();
    if (domains.empty() || uct_component_query(component, &attributes) != UCS_OK) continue;
    for (const auto& domain : domains) add_domain(component, domain.md_name, found);
  }
  uct_release_component_list(components);
  return found;
}

const char* source_directory() { return FARPOINT_SOURCE_DIR; }

}  // namespace farpoint::test::harness
