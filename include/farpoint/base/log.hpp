#pragma once

#include <functional>
#include <string_view>

#include "farpoint/base/api.hpp"

namespace farpoint {

enum class LogLevel { trace, debug, info, warn, error, off };

using LogSink = std::function<void(LogLevel, std::string_view line)>;

/// Sets the log level of the whole process. The default is `FARPOINT_LOG`, or else `warn`.
FARPOINT_API void set_log_level(LogLevel level);

/// Sends Farpoint's and UCX's log lines to `sink`. An empty sink restores stderr. The sink may be
/// called from any thread, one line at a time, and must not call Farpoint.
FARPOINT_API void set_log_sink(LogSink sink);

}  // namespace farpoint
