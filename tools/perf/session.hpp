#pragma once

#include "perf/runner.hpp"

namespace farpoint::tools::perf {

/// The results of a run so far. Times are seconds per message, or half a round trip in a ping-pong.
struct Results {
  double percentile(double rank) const { return times.percentile(rank) / messages_per_iteration; }

  std::uint64_t iterations = 0;  // The count is per thread.
  double mean = 0;
  double recent_mean = 0;  // The mean since the last progress report.
  Histogram times;
  double messages_per_iteration = 1;
  std::uint64_t iterations_per_sample = 1;
  UsedRoute route;
  std::vector<int> cpus;
  std::vector<int> peer_cpus;
};

/// Runs the client's side of one run. `progress` is called about once a second.
Results run_client(const Spec& spec, const Participant& self,
                   const std::function<void(const Results&)>& progress);
/// Tells the server that there are no more runs.
void end_session(const Participant& self);

/// Runs the server's side of all runs. `begins` is called at the start of each.
void run_server(const Participant& self, const std::function<void(const Spec&)>& begins);

}  // namespace farpoint::tools::perf
