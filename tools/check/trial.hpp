#pragma once

// Runs the rows of a check, by telling the two sides' workers what to do.

#include "check/plan.hpp"

namespace farpoint::tools::check {

struct Sides {
  /// The two agents. The local side posts the operations, and the remote side owns the segments.
  const perf::Control& local;
  const perf::Control& remote;
  /// The `timeout` of the workers' nodes.
  Duration timeout;
  /// What has not run by then stays `not_run`.
  Deadline end;
};

/// Returns the local and the remote side's description.
std::pair<Host, Host> describe_sides(const Sides& sides);

/// Fills in the outcomes of the way's rows. It throws only if an agent cannot be reached.
void try_way(const Sides& sides, Way& way);

}  // namespace farpoint::tools::check
