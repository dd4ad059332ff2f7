#pragma once

#include <string_view>

namespace farpoint::detail {

/// Throws `too_large` or `invalid_argument` unless `name` is 1 to 255 bytes of UTF-8. `kind` is the
/// word for the message: "node", "segment" or "barrier".
void check_name(std::string_view kind, std::string_view name);

}  // namespace farpoint::detail
