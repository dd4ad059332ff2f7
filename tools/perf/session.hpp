#pragma once

#include "perf/runner.hpp"

namespace farpoint::tools::perf {

/// Where one side of a run is.
struct Machine {
  static Machine here(const Spec& spec);

  std::string host;
  std::string ucx;
  std::vector<int> cpus;
};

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
  Machine client;
  Machine server;  // Empty if the process runs against itself.
};

/// Thrown for a run that is not possible here. Both sides have given it up, and can start another.
struct RunLeftOut : Error {
  explicit RunLeftOut(const Error& why) : Error(why) {}
};

/// What becomes of the other runs if one turns out not to be possible.
enum class IfImpossible { fail, go_on };

/// Runs the client's side of one run. `progress` is called about once a second.
Results run_client(const Spec& spec, const Participant& self, IfImpossible then,
                   const std::function<void(const Results&)>& progress);
/// Tells the server that there are no more runs.
void end_session(const Participant& self);

struct ServerOptions {
  /// If this is not empty, it replaces the client's `-d`, since the hosts' NICs may differ in name.
  std::string device{};
  std::function<void(const Spec&)> begins = [](const Spec&) {};
  std::function<void(const RunLeftOut&)> left_out = [](const RunLeftOut&) {};
};

/// Runs the server's side of all runs.
void run_server(const Participant& self, const ServerOptions& options);

}  // namespace farpoint::tools::perf
