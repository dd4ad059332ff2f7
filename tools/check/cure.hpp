#pragma once

#include "check/plan.hpp"

namespace farpoint::tools::check {

/// Says what to try about a step that failed, moved wrong bytes or did not run. It is empty for
/// any other step.
std::string cure_for(const Way& way, const Row& row, Step step);

}  // namespace farpoint::tools::check
