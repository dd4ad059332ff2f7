#pragma once

#include "perf/outcome.hpp"

namespace farpoint::tools::perf {

/// What the page of `--report` shows. The runs must outlive it.
struct Report {
  struct Measured {
    const Run* run;
    Figures figures;
  };
  struct Missing {
    const Run* run;
    std::string reason;
  };

  /// Returns a self-contained HTML page.
  std::string page() const;

  std::string command;
  std::string date;
  std::string compared_with;  // Empty without `--compare`.
  Machine client;
  Machine server;
  std::vector<Measured> measured;
  std::vector<Missing> missing;
};

}  // namespace farpoint::tools::perf
