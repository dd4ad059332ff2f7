#pragma once

// From what was typed to the list of runs.

#include "command.hpp"
#include "perf/output.hpp"

namespace farpoint::tools::perf {

/// The options that describe a run, on the command line and in a batch file alike.
std::vector<Option> run_options(Flags& flags);

/// What is left of the arguments once the options are out.
struct Leftovers {
  /// Also takes the mode that may follow `-e` into `flags`.
  Leftovers(std::span<const std::string> words, Flags& flags);

  std::vector<std::string> hosts;
  std::string refusal;  // Of the first word that is wrong.
};

/// Each line of a batch file is combined with each of the next file, and then swept.
std::vector<Run> plan(const Flags& flags, std::span<const std::string> batch_files);

}  // namespace farpoint::tools::perf
