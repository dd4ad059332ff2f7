#pragma once

#include <optional>
#include <string_view>

namespace farpoint::topology {

/// N, if `location` is `kind:N`.
std::optional<unsigned> location_index(std::string_view location, std::string_view kind);

}  // namespace farpoint::topology
