#pragma once

#include "base/format.hpp"
#include "farpoint/base/log.hpp"

namespace farpoint::log {

bool enabled(LogLevel level);
void write(LogLevel level, std::string_view line);

template <class... Args>
void at(LogLevel level, fmt::format_string<Args...> text, Args&&... args) {
  if (enabled(level)) write(level, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void debug(fmt::format_string<Args...> text, Args&&... args) {
  at(LogLevel::debug, text, std::forward<Args>(args)...);
}

template <class... Args>
void info(fmt::format_string<Args...> text, Args&&... args) {
  at(LogLevel::info, text, std::forward<Args>(args)...);
}

template <class... Args>
void warn(fmt::format_string<Args...> text, Args&&... args) {
  at(LogLevel::warn, text, std::forward<Args>(args)...);
}

}  // namespace farpoint::log
