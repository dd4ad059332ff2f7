#include "membership/names.hpp"

#include "base/format.hpp"
#include "farpoint/transfer/limits.hpp"
#include "transfer/wire/checksummed_json.hpp"

namespace farpoint::detail {

void check_name(std::string_view kind, std::string_view name) {
  if (name.size() > limits::name_size) {
    throw make_error(errc::too_large, "a {} name of {} bytes is past the limit of {}", kind,
                     name.size(), limits::name_size);
  }
  if (name.empty()) throw make_error(errc::invalid_argument, "a {} name cannot be empty", kind);
  if (!is_utf8(name)) {
    throw make_error(errc::invalid_argument, "a {} name must be valid UTF-8", kind);
  }
}

}  // namespace farpoint::detail
