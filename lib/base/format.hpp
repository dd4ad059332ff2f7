#pragma once

#include <spdlog/fmt/fmt.h>

#include <utility>

#include "farpoint/base/error.hpp"

namespace farpoint {

template <class... Args>
Error make_error(std::error_code code, fmt::format_string<Args...> text, Args&&... args) {
  return {code, fmt::format(text, std::forward<Args>(args)...)};
}

}  // namespace farpoint
