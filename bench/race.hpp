#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "measure/node_contender.hpp"
#include "measure/timing.hpp"

namespace farpoint::tools {

enum class Reach { same_host, same_host_heap, tcp };
enum class Yardstick { memcpy, bare_socket, plain_ucp };

std::string_view to_string(Yardstick yardstick);

/// Of the rounds of a race.
struct Spread {
  double median = 0;
  double least = 0;
  double most = 0;
};

struct Result {
  struct Rival {
    Spread seconds;
    /// Its time over Farpoint's in the same round, so more is better for Farpoint.
    Spread ratio;
  };
  /// Farpoint's, for one iteration.
  Spread seconds;
  /// In the order of the yardsticks.
  std::vector<Rival> rivals;
};

/// Farpoint and its yardsticks on one workload. They take turns in rounds, so that what disturbs
/// one disturbs the others.
class Race {
 public:
  /// Throws if Farpoint takes another transport than `reach` means.
  Race(const Workload& workload, Reach reach, std::span<const Yardstick> yardsticks);

  void prepare(Operation operation) const;
  void scrub_local() const;
  /// Afterwards it checks every byte that each contender moved.
  Result run(Operation operation, int rounds, const Budget& turn) const;
  Route route() const { return farpoint_->route(); }

 private:
  NodeContender* farpoint_;
  std::vector<std::unique_ptr<Contender>> contenders_;
};

/// UCX's version, the CPUs and the conditions, as a sentence.
std::string describe_conditions();

}  // namespace farpoint::tools
