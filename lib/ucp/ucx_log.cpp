// Sends UCX's log to Farpoint's instead of stdout.

#include "ucp/ucx_log.hpp"

#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/log.hpp"
#include "ucp/compat/error_modes.hpp"
#include "ucp/compat/workarounds.hpp"

namespace farpoint::ucp::detail {
namespace {

thread_local LogCapture* capture = nullptr;
constexpr std::size_t max_captured = 600;

LogLevel farpoint_level(ucs_log_level_t level) {
  if (level <= UCS_LOG_LEVEL_ERROR) return LogLevel::error;
  if (level == UCS_LOG_LEVEL_WARN) return LogLevel::warn;
  return level <= UCS_LOG_LEVEL_INFO || level == UCS_LOG_LEVEL_PRINT ? LogLevel::info
                                                                     : LogLevel::debug;
}

/// The level of a line that Farpoint has caused, when the user has not set UCX_LOG_LEVEL.
LogLevel quiet_level(ucs_log_level_t level, std::string_view line) {
  // Every error also reaches the caller as a status, and a dead peer is routine.
  if (level == UCS_LOG_LEVEL_ERROR) return LogLevel::info;
  if (level != UCS_LOG_LEVEL_WARN) return farpoint_level(level);
  // Settings were checked beforehand, so this warning only means that their transport is unused.
  const bool harmless = line.starts_with("invalid configuration");
  const bool hidden = capture != nullptr && capture->warnings == LogCapture::hide_warnings;
  return harmless || hidden ? LogLevel::debug : LogLevel::warn;
}

__attribute__((format(printf, 6, 0))) ucs_log_func_rc_t forward_log(
    const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
    const ucs_log_component_config_t* /*component*/, const char* format, va_list arguments) {
  // `restore_signal_handlers` causes this warning for each signal that UCX did not handle.
  if (std::string_view(format).starts_with("ucs_debug_disable_signal")) return UCS_LOG_FUNC_RC_STOP;
  std::array<char, 2048> line{};
  (void)std::vsnprintf(line.data(), line.size(), format, arguments);
  const bool own = level <= UCS_LOG_LEVEL_WARN && in_own_call();
  if (own) compat::inspect_log_line(line.data());
  if (own && capture == nullptr) compat::note_differing_modes(line.data());
  if (capture != nullptr && level <= UCS_LOG_LEVEL_WARN && capture->text.size() <= max_captured)
    capture->text.append(capture->text.empty() ? "" : "; ").append(line.data());

  if (std::getenv("UCX_LOG_FILE")) return UCS_LOG_FUNC_RC_CONTINUE;
  if (std::getenv("UCX_LOG_LEVEL")) {
    log::write(farpoint_level(level), fmt::format("UCX: {}", line.data()));
  } else {
    log::at(own ? quiet_level(level, line.data()) : farpoint_level(level), "UCX: {}", line.data());
  }
  return UCS_LOG_FUNC_RC_STOP;
}

// This runs after libucs's constructor and before the program's.
__attribute__((constructor(101))) void on_load() {
  ucs_log_push_handler(forward_log);
  compat::restore_signal_handlers();
}

}  // namespace

LogCapture::LogCapture(Warnings mode) : outer(std::exchange(capture, this)), warnings(mode) {}

LogCapture::~LogCapture() { capture = outer; }

}  // namespace farpoint::ucp::detail
