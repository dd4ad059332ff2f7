#pragma once

// Turns the command line and the batch files into a list of runs.

#include "command.hpp"
#include "perf/outcome.hpp"

namespace farpoint::tools::perf {

/// The options that describe a run, on the command line and in a batch file alike. A word
/// after `-e` that is no mode goes into `extra`.
std::vector<Option> run_options(Flags& flags, std::vector<std::string>& extra);

/// The arguments that are not known options.
struct ExtraArguments {
  explicit ExtraArguments(std::span<const std::string> words);

  std::vector<std::string> hosts;
  std::string error_text;  // The error for the first wrong argument, or empty.
};

/// Combines each line of a batch file with each line of the next, and expands `--sweep`.
std::vector<Run> plan(const Flags& flags, std::span<const std::string> batch_files);

}  // namespace farpoint::tools::perf
