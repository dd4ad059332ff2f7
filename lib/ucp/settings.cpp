// The one place where UCX versions differ: which settings exist, how they are spelled, and what
// they rule out. The first two are read from the tables of the UCX that is loaded.

#include "ucp/settings.hpp"

#include <ucs/config/parser.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ucp/errors.hpp"
#include "ucp/printed.hpp"
#include "ucp/resources.hpp"
#include "ucp/stand_ins.hpp"

namespace farpoint::ucp::detail {
namespace {

bool older_than(unsigned wanted_minor) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  return major == 1 && minor < wanted_minor;
}

// A field ends in its parser's argument, and 1.17 put a function before that. The library keeps its
// name, so the one that is loaded need not have the layout of the headers.
std::size_t argument_offset() {
  return offsetof(ucs_config_field_t, parser.help) + (older_than(17) ? 1 : 2) * sizeof(void*);
}

const void* argument_of(const ucs_config_field_t* field) {
  return *reinterpret_cast<const void* const*>(reinterpret_cast<const char*>(field) +
                                               argument_offset());
}

const ucs_config_field_t* field_after(const ucs_config_field_t* field) {
  return reinterpret_cast<const ucs_config_field_t*>(reinterpret_cast<const char*>(field) +
                                                     argument_offset() + sizeof(void*));
}

/// A setting answers to its name behind the prefix of each table that it is nested in:
/// RC_VERBS_TIMEOUT and RC_TIMEOUT are one field.
struct Field {
  const ucs_config_field_t* definition;
  std::vector<std::string_view> prefixes;  // Outermost first.
  std::size_t table_size;

  std::string name_under(std::string_view prefix) const {
    return std::string(prefix) + definition->name;
  }
};

void find_in(const ucs_config_field_t* table, Field& path, std::string_view name,
             std::vector<Field>& found) {
  for (const ucs_config_field_t* field = table; field->name != nullptr;
       field = field_after(field)) {
    if (field->parser.read == ucs_config_sscanf_table) {
      path.prefixes.emplace_back(field->name);
      find_in(static_cast<const ucs_config_field_t*>(argument_of(field)), path, name, found);
      path.prefixes.pop_back();
    } else if (name.ends_with(field->name) && field->offset != UCS_CONFIG_DEPRECATED_FIELD_OFFSET) {
      const auto prefix = name.substr(0, name.size() - std::string_view(field->name).size());
      path.definition = field;
      if (std::ranges::count(path.prefixes, prefix) != 0) found.push_back(path);
    }
  }
}

std::vector<Field> fields_named(std::string_view name) {
  std::vector<Field> found;
  for (ucs_list_link_t* link = ucs_config_global_list.next; link != &ucs_config_global_list;
       link = link->next) {
    // Not ucs_container_of, which on 1.13 goes through a null pointer.
    const auto* table = reinterpret_cast<const ucs_config_global_list_entry_t*>(
        reinterpret_cast<const char*>(link) - offsetof(ucs_config_global_list_entry_t, list));
    if (table->table == nullptr) continue;
    Field path{nullptr, {table->prefix == nullptr ? "" : table->prefix}, table->size};
    find_in(table->table, path, name, found);
  }
  return found;
}

bool set_in_environment(const Field& field) {
  return std::ranges::any_of(field.prefixes, [&](std::string_view prefix) {
    return std::getenv(("UCX_" + field.name_under(prefix)).c_str()) != nullptr;
  });
}

// UCX parses a transport's setting only when it opens the transport, and then ignores a bad one.
bool accepts(const Field& field, const std::string& value) {
  const ucs_config_parser_t& parser = field.definition->parser;
  std::vector<std::byte> parsed(field.table_size);
  if (parser.read(value.c_str(), parsed.data(), argument_of(field.definition)) != 1) return false;
  parser.release(parsed.data(), argument_of(field.definition));
  return true;
}

// Before 1.17, ucp_config_modify does not know a table's outermost prefix.
std::string spelling(const std::string& name, const Field& field) {
  if (!older_than(17) || name != field.name_under(field.prefixes.front())) return name;
  return field.name_under(field.prefixes.size() > 1 ? field.prefixes[1] : "");
}

void apply(ucp_config_t& config, const std::string& name, const std::string& value,
           const Field& field) {
  if (!accepts(field, value) ||
      ucp_config_modify(&config, spelling(name, field).c_str(), value.c_str()) != UCS_OK) {
    throw make_error(errc::invalid_argument,
                     "UCX does not take {} for its setting {}; `ucx_info -cf` explains each one",
                     quote(value), name);
  }
}

}  // namespace

Config apply_settings(ucp_config_t& config, const ContextOptions& options) {
  load_transports();
  link_stand_ins();
  Config defaults = options.defaults;
  defaults.emplace("CM_REUSEADDR", "y");  // A listener's port is free again at once.

  Config applied;
  for (const auto& [name, value] : defaults) {
    const std::vector<Field> fields = fields_named(name);
    if (fields.empty() || options.overrides.contains(name) ||
        std::ranges::any_of(fields, set_in_environment)) {
      continue;
    }
    apply(config, name, value, fields.front());
    applied[name] = value;
  }
  for (const auto& [name, value] : options.overrides) {
    const std::vector<Field> fields = fields_named(name);
    if (fields.empty()) {
      throw make_error(errc::invalid_argument,
                       "UCX {} has no setting {}; `ucx_info -c` lists them (leave out UCX_)",
                       version(), quote(name));
    }
    apply(config, name, value, fields.front());
    applied[name] = value;
  }
  return applied;
}

bool aborts_on_queued_wire_up() { return older_than(14); }

// In 1.22 none of the new protocols for atomics handles errors, and asking for one ends the
// endpoint.
bool has_atomics_with_error_handling(const ucp_config_t& config) {
  if (older_than(22) || !older_than(23)) return true;
  const std::string settings =
      printed([&](FILE* out) { ucp_config_print(&config, out, "", UCS_CONFIG_PRINT_CONFIG); });
  return settings.find("UCX_PROTO_ENABLE=n") != std::string::npos;
}

}  // namespace farpoint::ucp::detail
