// A model of what docs/guarantees.md promises about order, fences, cancellation and failure. It
// runs one random schedule on a Simulation, and judges it only by what a program could see: the
// outcome of each request, the owner's memory and the owner's inbox.
#pragma once

#include <map>
#include <string>

#include "transfer/shm/arena.hpp"

namespace farpoint::detail {

/// How often each kind of operation had each outcome, under keys such as "put cancelled".
using Outcomes = std::map<std::string, unsigned>;

class Model {
 public:
  Model();

  /// Schedules must run in this arena's `live_during`.
  Arena& arena() { return arena_; }
  /// Runs the schedule with that seed. Returns the first promise that it broke and the steps that
  /// led there, or an empty string.
  std::string run(unsigned seed);
  const Outcomes& outcomes() const { return outcomes_; }

 private:
  class Schedule;

  Arena arena_;
  Arena::Allocation mappable_;
  std::vector<std::byte> pattern_;
  Outcomes outcomes_;
};

}  // namespace farpoint::detail
