#pragma once

// Turns the command line and the batch files into a list of runs.

#include "command.hpp"
#include "perf/output.hpp"

namespace farpoint::tools::perf {

/// The options that describe a run, on the command line and in a batch file alike.
std::vector<Option> run_options(Flags& flags);

/// The arguments that are not known options.
struct ExtraArguments {
  /// This also stores the mode that may follow `-e` in `flags`.
  ExtraArguments(std::span<const std::string> words, Flags& flags);

  std::vector<std::string> hosts;
  std::string error_text;  // The error for the first wrong argument, or empty.
};

/// Combines each line of a batch file with each line of the next, and expands `--sweep`.
std::vector<Run> plan(const Flags& flags, std::span<const std::string> batch_files);

}  // namespace farpoint::tools::perf
