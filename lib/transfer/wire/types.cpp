#include "farpoint/transfer/types.hpp"

#include <array>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint {
namespace {

// In the order of Path.
constexpr std::array<std::string_view, 4> path_names{"auto", "mapped", "direct", "carried"};

}  // namespace

std::string_view to_string(Path path) { return path_names.at(static_cast<std::size_t>(path)); }

Path parse_path(std::string_view text) {
  const std::string name = lower_case(text);
  for (std::size_t i = 0; i < path_names.size(); ++i) {
    if (name == path_names[i]) return static_cast<Path>(i);
  }
  throw make_error(errc::invalid_argument, "{} is no path; use auto, mapped, direct or carried",
                   quote(text));
}

}  // namespace farpoint
