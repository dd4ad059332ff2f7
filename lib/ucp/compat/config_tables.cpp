// Reads UCX's internal tables of settings, because no public call can replace them.
// ucp_config_modify stores a transport's setting without parsing its value, and before 1.20.1
// without checking its name. uct_config_modify checks both, but only if the transport has a device
// on this host. No public call tells which names refer to the same setting.

#include "ucp/compat/config_tables.hpp"

#include <ucs/config/parser.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/log.hpp"
#include "ucp/compat/version.hpp"
#include "ucp/printed.hpp"

namespace farpoint::ucp::compat {
namespace {

// The last member of a field is `parser.arg`, and 1.17 inserted a function pointer before it
// without changing the soname. So its offset and a field's size depend on the loaded version.
const void* const* parser_arg(const ucs_config_field_t* field) {
  static const std::size_t pointers = older_than(17) ? 1 : 2;
  return reinterpret_cast<const void* const*>(&field->parser.help) + pointers;
}

const ucs_config_field_t* next_field(const ucs_config_field_t* field) {
  return reinterpret_cast<const ucs_config_field_t*>(parser_arg(field) + 1);
}

/// A setting has one name for each table that it is nested in: that table's prefix and then the
/// field's name. For example, RC_VERBS_TIMEOUT and RC_TIMEOUT are the same field.
struct Field {
  const ucs_config_field_t* definition;
  std::vector<std::string> prefixes;  // Outermost first.
  std::size_t table_size;
};

void find_in(const ucs_config_field_t* table, Field& path, std::string_view name,
             std::vector<Field>& found) {
  for (const auto* field = table; field->name != nullptr; field = next_field(field)) {
    if (field->parser.read == ucs_config_sscanf_table) {
      path.prefixes.emplace_back(field->name);
      find_in(static_cast<const ucs_config_field_t*>(*parser_arg(field)), path, name, found);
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
  for (auto* link = ucs_config_global_list.next; link != &ucs_config_global_list;
       link = link->next) {
    // The ucs_container_of of 1.13 dereferences a null pointer, which the sanitizer reports.
    const auto* table = reinterpret_cast<const ucs_config_global_list_entry_t*>(
        reinterpret_cast<const char*>(link) - offsetof(ucs_config_global_list_entry_t, list));
    if (table->table == nullptr) continue;
    Field path{nullptr, {table->prefix == nullptr ? "" : table->prefix}, table->size};
    find_in(table->table, path, name, found);
  }
  return found;
}

}  // namespace

bool setting_exists(const std::string& name) { return !fields_named(name).empty(); }

bool set_in_environment(const std::string& name) {
  for (const Field& field : fields_named(name)) {
    for (const std::string& prefix : field.prefixes) {
      if (std::getenv(("UCX_" + prefix + field.definition->name).c_str()) != nullptr) return true;
    }
  }
  return false;
}

bool modify_setting(ucp_config_t& config, const std::string& name, const std::string& value) {
  const auto [field, prefixes, table_size] = fields_named(name).at(0);
  // UCX would parse a transport's setting only when it opens the transport, and ignore a bad value.
  std::vector<std::byte> parsed(table_size);
  if (field->parser.read(value.c_str(), parsed.data(), *parser_arg(field)) != 1) return false;
  field->parser.release(parsed.data(), *parser_arg(field));
  // Before 1.17, ucp_config_modify ignores a name that has the prefix of the outermost table.
  std::string key = name;
  if (older_than(17) && name == prefixes[0] + field->name)
    key = (prefixes.size() > 1 ? prefixes[1] : "") + field->name;
  return ucp_config_modify(&config, key.c_str(), value.c_str()) == UCS_OK;
}

void turn_off_unfinished_protocols(ucp_config_t& config) {
  if (!older_than(14)) return;
  const auto print = [&](FILE* out) {
    ucp_config_print(&config, out, "", UCS_CONFIG_PRINT_CONFIG);
  };
  if (detail::printed(print).find("UCX_PROTO_ENABLE=y") == std::string::npos) return;
  modify_setting(config, "PROTO_ENABLE", "n");
  static std::once_flag warned;
  std::call_once(warned, [] {
    log::warn("ignoring UCX_PROTO_ENABLE=y, with which UCX 1.13 aborts; it needs a later UCX");
  });
}

}  // namespace farpoint::ucp::compat
