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

/// A node's counters. They outlive the links that feed them. Guarded by the node's lock.
class Meters {
 public:
  /// Finds or makes the counters with the labels of `blank`, and gives them its `reason`.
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
