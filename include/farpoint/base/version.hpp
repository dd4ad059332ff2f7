#pragma once

#include <string_view>

#include "farpoint/base/api.hpp"

namespace farpoint {

/// The version of the library that is loaded, such as "0.1.0".
FARPOINT_API std::string_view version();

}  // namespace farpoint
