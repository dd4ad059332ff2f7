#pragma once

#include "check/plan.hpp"

namespace farpoint::tools::check {

struct Report {
  std::size_t count(Verdict verdict) const;
  /// Whether some row passed, and none went wrong or ran out of time.
  bool passed() const;
  /// Counts the rows of each verdict, as in `5 ok, 2 absent`.
  std::string summary() const;

  std::string to_text() const;
  std::string to_json() const;

  Host local;
  /// It is unset if the check started its own peer.
  std::optional<Host> remote;
  std::vector<Way> ways;
  Duration took{};
};

}  // namespace farpoint::tools::check
