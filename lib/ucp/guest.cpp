// Undoes what loading UCX does to a process: it takes signal handlers, and logs to stdout.

#include "ucp/guest.hpp"

#include <dlfcn.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "base/log.hpp"

namespace farpoint::ucp::detail {
namespace {

thread_local Complaints* listening = nullptr;
std::atomic<unsigned> failed_accepts = 0;

bool user_set(const char* variable) { return std::getenv(variable) != nullptr; }

LogLevel own_level(ucs_log_level_t level) {
  switch (level) {
    case UCS_LOG_LEVEL_FATAL:
    case UCS_LOG_LEVEL_ERROR:
      return LogLevel::error;
    case UCS_LOG_LEVEL_WARN:
      return LogLevel::warn;
    case UCS_LOG_LEVEL_DIAG:
    case UCS_LOG_LEVEL_INFO:
    case UCS_LOG_LEVEL_PRINT:
      return LogLevel::info;
    default:
      return LogLevel::debug;
  }
}

LogLevel quiet_level(ucs_log_level_t level, std::string_view line) {
  // The caller hears of each error through a status, and a dead peer is routine.
  if (level == UCS_LOG_LEVEL_ERROR) return LogLevel::info;
  if (level != UCS_LOG_LEVEL_WARN) return own_level(level);
  // Names are checked beforehand, so this only means that a transport is not in use.
  const bool harmless = line.starts_with("invalid configuration");
  const bool hidden = listening != nullptr && listening->warnings() == Complaints::Warnings::hide;
  return harmless || hidden ? LogLevel::debug : LogLevel::warn;
}

__attribute__((format(printf, 6, 0))) ucs_log_func_rc_t forward_log(
    const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
    const ucs_log_component_config_t* /*component*/, const char* format, va_list arguments) {
  if (std::string_view(format).starts_with("ucs_debug_disable_signal")) return UCS_LOG_FUNC_RC_STOP;
  std::array<char, 2048> line{};
  (void)std::vsnprintf(line.data(), line.size(), format, arguments);
  if (std::string_view(line.data()).starts_with("accept() failed")) ++failed_accepts;
  if (listening != nullptr && level <= UCS_LOG_LEVEL_WARN) listening->add(line.data());

  if (user_set("UCX_LOG_FILE")) return UCS_LOG_FUNC_RC_CONTINUE;
  if (user_set("UCX_LOG_LEVEL")) {
    log::write(own_level(level), fmt::format("UCX: {}", line.data()));
  } else {
    log::at(quiet_level(level, line.data()), "UCX: {}", line.data());
  }
  return UCS_LOG_FUNC_RC_STOP;
}

bool belongs_to_ucx(const struct sigaction& action) {
  Dl_info place{};
  return dladdr(reinterpret_cast<void*>(action.sa_handler), &place) != 0 &&
         std::string_view(place.dli_fname).find("/libucs.") != std::string_view::npos;
}

// UCX must forget the signal even if the program has taken it since, or it resets it at exit.
void give_back(int signal) {
  struct sigaction current {};
  sigaction(signal, nullptr, &current);
  ucs_debug_disable_signal(signal);
  if (!belongs_to_ucx(current)) sigaction(signal, &current, nullptr);
}

// Runs after libucs's own constructor and before the program's.
__attribute__((constructor(101))) void settle_in() {
  ucs_log_push_handler(forward_log);
  if (!user_set("UCX_DEBUG_SIGNO")) give_back(SIGHUP);
  if (user_set("UCX_HANDLE_ERRORS") || user_set("UCX_ERROR_SIGNALS")) return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) give_back(signal);
}

}  // namespace

unsigned lost_listeners() { return failed_accepts; }

Complaints::Complaints(Warnings warnings)
    : outer_(std::exchange(listening, this)), warnings_(warnings) {}

Complaints::~Complaints() { listening = outer_; }

void Complaints::add(const char* line) {
  constexpr std::size_t enough = 600;
  if (text_.size() > enough) return;
  if (!text_.empty()) text_ += "; ";
  text_ += line;
}

}  // namespace farpoint::ucp::detail
