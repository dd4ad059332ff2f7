#pragma once

namespace farpoint {

/// Whether FARPOINT_ASSERT checks its condition. The test suite turns this on, in every process
/// that it starts, with FARPOINT_TEST_ASSERTS=1. It is a switch at run time so that the tests check
/// the same objects that users link, while a user's process never aborts.
[[gnu::visibility("hidden")]] extern bool asserts_enabled;

[[noreturn, gnu::cold]] void assertion_failed(const char* file, int line, const char* condition);

}  // namespace farpoint

/// States an invariant of Farpoint's own code. Never use it to check input or a peer's frames.
#define FARPOINT_ASSERT(...)                                            \
  (__builtin_expect(::farpoint::asserts_enabled, 0) && !(__VA_ARGS__)   \
       ? ::farpoint::assertion_failed(__FILE__, __LINE__, #__VA_ARGS__) \
       : void())
