#pragma once

#include <algorithm>
#include <utility>

#include "farpoint/base/time.hpp"

namespace farpoint {

/// Exponential back-off: each delay is twice the one before, from `first` up to `longest`.
class Backoff {
 public:
  Backoff(Duration first, Duration longest) : first_(std::min(first, longest)), longest_(longest) {}

  Duration next() { return std::exchange(delay_, std::min(2 * delay_, longest_)); }
  void reset() { delay_ = first_; }

 private:
  Duration first_;
  Duration longest_;
  Duration delay_ = first_;
};

}  // namespace farpoint
