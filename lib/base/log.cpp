#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <mutex>

#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint {
namespace {

struct Level {
  std::string_view name;
  spdlog::level::level_enum native;
};

// In the order of LogLevel.
constexpr std::array<Level, 6> levels{{{"trace", spdlog::level::trace},
                                       {"debug", spdlog::level::debug},
                                       {"info", spdlog::level::info},
                                       {"warn", spdlog::level::warn},
                                       {"error", spdlog::level::err},
                                       {"off", spdlog::level::off}}};

struct Log {
  Log() {
    logger.set_level(spdlog::level::trace);
    const std::string wanted = environment("FARPOINT_LOG");
    if (wanted.empty()) return;
    for (std::size_t i = 0; i < levels.size(); ++i) {
      if (levels[i].name == lower_case(wanted)) {
        level = static_cast<LogLevel>(i);
        return;
      }
    }
    logger.warn("FARPOINT_LOG is {}; use trace, debug, info, warn, error or off", quote(wanted));
  }

  std::atomic<LogLevel> level = LogLevel::warn;
  std::mutex mutex;
  LogSink sink;
  // Kept out of spdlog's registry, which belongs to the program.
  spdlog::logger logger{"farpoint", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

// Never destroyed: UCX and nodes with static lifetime log during exit.
Log& the_log() {
  static Log& log = *new Log;
  return log;
}

}  // namespace

void set_log_level(LogLevel level) { the_log().level = level; }

void set_log_sink(LogSink sink) {
  const std::lock_guard lock(the_log().mutex);
  the_log().sink.swap(sink);
}

bool log::enabled(LogLevel level) {
  return level >= the_log().level.load(std::memory_order_relaxed);
}

void log::write(LogLevel level, std::string_view line) {
  Log& log = the_log();
  const std::lock_guard lock(log.mutex);
  if (!log.sink) {
    log.logger.log(levels[static_cast<std::size_t>(level)].native, "{}", line);
    return;
  }
  try {
    log.sink(level, line);
  } catch (...) {
    log.logger.error("the log sink threw on: {}", line);
  }
}

}  // namespace farpoint
