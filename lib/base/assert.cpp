#include "base/assert.hpp"

#include <cstdio>
#include <cstdlib>

#include "base/system.hpp"

namespace farpoint {

bool asserts_enabled = environment("FARPOINT_TEST_ASSERTS") == "1";

void assertion_failed(const char* file, int line, const char* condition) {
  std::fprintf(stderr, "%s:%d: the invariant `%s` does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace farpoint
