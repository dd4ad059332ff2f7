#pragma once

#include <string>

#include "ucp/own_calls.hpp"

namespace farpoint::ucp::detail {

/// While it lives, this collects the errors and warnings that UCX logs on the current thread. They
/// often explain more than the status that UCX returns.
struct LogCapture {
  /// Whether the captured warnings also appear as warnings in Farpoint's log.
  enum Warnings { show_warnings, hide_warnings };

  explicit LogCapture(Warnings mode = show_warnings);
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture();

  const OwnCall call;
  LogCapture* const outer;
  const Warnings warnings;
  std::string text;
};

}  // namespace farpoint::ucp::detail
