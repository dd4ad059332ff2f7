#pragma once

#include "perf/outcome.hpp"

namespace farpoint::tools::perf {

/// Reads what `--json` once printed from `path`, and sets `earlier` in the runs that it holds.
/// Returns a description of the file, with its host, date and UCX. Throws if it holds none of them.
std::string find_earlier(const std::string& path, std::span<Run> runs);

}  // namespace farpoint::tools::perf
