#pragma once

// A run and its figures, as all forms of output share them.

#include "perf/session.hpp"

namespace farpoint::tools::perf {

/// ucx_perftest's unit of bandwidth, which it calls a MB.
inline constexpr double mebibyte = 1 << 20;

/// Times are in seconds.
struct Figures {
  static Figures of(const Spec& spec, const Results& results);

  double p50 = 0;
  double p99 = 0;
  double p999 = 0;
  double mean = 0;
  double ops_per_second = 0;
  double bytes_per_second = 0;
  std::string route;
};

/// One run to measure. It has a name from each batch file, and its size if it is part of a sweep.
struct Run {
  /// Returns the names, or the test's if there are none.
  std::string title() const;
  /// Returns by what fraction the mean time has grown since `earlier`, which must be there.
  double change(double mean) const { return mean / earlier->mean - 1; }

  std::vector<std::string> names;
  Spec spec;
  std::optional<Figures> earlier{};  // From `--compare`.
};

/// Returns, for example, `tcp on lo, path ucp`.
std::string describe(const UsedRoute& route);
/// Returns the names that say more than the size, as those of a sweep or a file of sizes do not.
std::vector<std::string> names_beside_size(std::vector<std::string> names, std::uint64_t size);

}  // namespace farpoint::tools::perf
