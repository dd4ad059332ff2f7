#include "base/log.hpp"

#include <pthread.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint {
namespace {

// The names are in the order of LogLevel, whose values up to `error` are spdlog's too.
constexpr std::array level_names{"trace", "debug", "info", "warn", "error", "off"};
static_assert(static_cast<int>(LogLevel::error) == spdlog::level::err);

struct Log;
Log& the_log();

struct Log {
  Log() {
    // The thread that holds the lock does not exist in a child. The lock cannot be taken before the
    // fork instead, since a sink may fork.
    pthread_atfork(nullptr, nullptr, [] { new (&the_log().mutex) std::mutex; });
    logger.set_level(spdlog::level::trace);
    const std::string wanted = environment("FARPOINT_LOG");
    if (wanted.empty()) return;
    const auto* const name = std::ranges::find(level_names, lower_case(wanted));
    if (name != level_names.end()) {
      level = static_cast<LogLevel>(name - level_names.begin());
    } else {
      logger.warn("FARPOINT_LOG is {}; use trace, debug, info, warn, error or off", quote(wanted));
    }
  }

  std::atomic<LogLevel> level = LogLevel::warn;
  std::mutex mutex;
  LogSink sink;
  // The logger stays out of spdlog's registry, which belongs to the application.
  spdlog::logger logger{"farpoint", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

// The log is never destroyed, because UCX and static nodes log during exit.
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
    log.logger.log(static_cast<spdlog::level::level_enum>(level), "{}", line);
    return;
  }
  try {
    log.sink(level, line);
  } catch (...) {
    log.logger.error("the log sink threw on: {}", line);
  }
}

}  // namespace farpoint
