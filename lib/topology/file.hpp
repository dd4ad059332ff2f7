#pragma once

#include <string>
#include <string_view>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::topology {

std::string read_topology_file(const std::string& file);
/// Any text that is not XML is parsed as a JSON matrix.
bool is_xml(std::string_view text);

/// Calls `use` with the file's text, and adds the file's name to any Error that it throws.
template <class Use>
auto with_file(const std::string& file, const Use& use) {
  const std::string text = read_topology_file(file);
  try {
    return use(text);
  } catch (const Error& error) {
    throw make_error(error.code(), "topology file {}: {}", quote(file), error.what());
  }
}

}  // namespace farpoint::topology
