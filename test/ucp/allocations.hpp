#pragma once

#include <cstddef>

namespace farpoint::test {

/// How often this thread has called `operator new`.
std::size_t allocations();

}  // namespace farpoint::test
