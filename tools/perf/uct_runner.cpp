#include "perf/runner.hpp"

namespace farpoint::tools::perf {

std::unique_ptr<Runner> make_uct_runner(const Spec& /*spec*/, const Participant& /*self*/) {
  throw Error(errc::unsupported, "the UCT tests are not built yet");
}

}  // namespace farpoint::tools::perf
