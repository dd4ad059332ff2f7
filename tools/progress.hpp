#pragma once

#include <cstdint>
#include <optional>

#include "farpoint/base/time.hpp"

namespace farpoint::tools {

/// Draws a progress bar on stderr if that is a terminal.
class Progress {
 public:
  explicit Progress(std::optional<std::uint64_t> total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Ends the bar's line, so that an error starts on its own.
  ~Progress();

  void update(std::uint64_t done);
  void finish(std::uint64_t done);

 private:
  void draw(std::uint64_t done);

  bool terminal_;
  bool drawn_ = false;
  std::optional<std::uint64_t> total_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_ = start_;
};

}  // namespace farpoint::tools
