#pragma once

#include <set>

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

/// Logs "`what`: `why`" only the first time that it sees each `what`. It is not thread-safe.
class Once {
 public:
  void operator()(LogLevel level, const std::string& what, std::string_view why) {
    if (logged_.size() == 1024) logged_.clear();
    if (enabled(level) && logged_.insert(what).second) at(level, "{}: {}", what, why);
  }

 private:
  std::set<std::string> logged_;
};

}  // namespace farpoint::log
