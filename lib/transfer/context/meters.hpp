#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "farpoint/base/error.hpp"
#include "farpoint/transfer/stats.hpp"

namespace farpoint::detail {

inline void count_error(Traffic& meter, const Error& error) {
  ++meter.errors;
  meter.last_error = error.what();
}

inline void note_staging(Traffic& meter) {
  constexpr std::string_view note = "; GPU memory here is staged through host memory";
  if (!meter.reason.ends_with(note)) meter.reason += note;
}

/// A node's traffic counters, which outlive the links that update them. Guarded by the node's lock.
class Meters {
 public:
  /// Returns the counters with the same peer, direction, transport, devices and path as `blank`.
  std::shared_ptr<Traffic> find(Traffic blank);
  /// Zeroes `in_flight`, which the links then count again.
  void reset_in_flight();
  std::vector<Traffic> read() const;

 private:
  using Labels =
      std::tuple<std::string, Traffic::Direction, std::string, std::string, std::string, Path>;

  std::map<Labels, std::shared_ptr<Traffic>> meters_;
  std::size_t sweep_at_ = 4096;
};

}  // namespace farpoint::detail
