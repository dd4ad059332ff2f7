#pragma once

#include <functional>
#include <string_view>

#include "farpoint/base/api.hpp"

namespace farpoint {

enum class LogLevel { trace, debug, info, warn, error, off };

using LogSink = std::function<void(LogLevel, std::string_view line)>;

/// For the whole process. The default is `FARPOINT_LOG`, or else `warn`.
FARPOINT_API void set_log_level(LogLevel level);

/// Sends Farpoint's and UCX's lines to `sink`; an empty one restores stderr. The sink is called
/// from any thread, one line at a time, and must not call Farpoint.
FARPOINT_API void set_log_sink(LogSink sink);

}  // namespace farpoint
