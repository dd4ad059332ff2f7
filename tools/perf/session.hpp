#pragma once

#include "perf/player.hpp"

namespace farpoint::tools::perf {

/// Of a run so far. Times are seconds for one message: half a round trip in a ping-pong.
struct Figures {
  double percentile(double rank) const { return times.percentile(rank) / legs; }

  std::uint64_t iterations = 0;  // Of each thread.
  double mean = 0;
  double recent_mean = 0;  // Since the last report of progress.
  Histogram times;
  double legs = 1;
  std::uint64_t iterations_per_sample = 1;
  Way way;
  std::vector<int> cpus;
  std::vector<int> peer_cpus;
};

/// The client's side of one run. `progress` is called about once a second.
Figures lead(const Spec& spec, const Seat& seat,
             const std::function<void(const Figures&)>& progress);
/// Tells the server that there are no more runs.
void dismiss(const Seat& seat);

/// The server's side of all runs. `begins` is told of each.
void follow(const Seat& seat, const std::function<void(const Spec&)>& begins);

}  // namespace farpoint::tools::perf
