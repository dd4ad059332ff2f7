// Every test file includes this. It brings Catch2 (2.13 or 3) and the helpers of util.hpp.
//
//   TEST_CASE("a withdrawn segment refuses a put", "[threads]") {
//     if (!test::have_program("etcd")) test::skip("etcd is not installed");
//     REQUIRE(test::error_of([&] { ep.flush().wait(); }) == errc::withdrawn);
//     REQUIRE_THAT(test::message_of([&] { ... }), test::contains("withdrawn"));
//   }
//
// Tags: [threads] also runs under TSan. [.guest] and [.guest-numa] run only in the Soft-RoCE guest.
// Catch2's macros are for the main thread alone; elsewhere use ROLE_CHECK (peer.hpp).
// A test, row, section or generated case fails if it ends with no Catch2 assertion and no skip.
#pragma once

#ifdef FARPOINT_CATCH3
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_all.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include "support/util.hpp"

namespace farpoint::test {

inline auto contains(const std::string& text) {
#ifdef FARPOINT_CATCH3
  return Catch::Matchers::ContainsSubstring(text);
#else
  return Catch::Matchers::Contains(text);
#endif
}

}  // namespace farpoint::test
