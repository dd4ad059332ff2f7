// The entry point of every test executable. It tells the harness when Catch2's tests begin and end.
#ifdef FARPOINT_CATCH3
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#else
#define CATCH_CONFIG_RUNNER  // Catch2 2 is a header; its implementation is compiled here, once.
#endif

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/assert.hpp"
#include "base/system.hpp"
#include "farpoint/ucp/context.hpp"
#include "support/harness.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

#ifdef FARPOINT_CATCH3
using ListenerBase = Catch::EventListenerBase;
using AssertionResult = void;
#else
using ListenerBase = Catch::TestEventListenerBase;
using AssertionResult = bool;
#endif

class Listener : public ListenerBase {
 public:
  using ListenerBase::ListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& test) override {
    harness::begin_test(test.name);
  }
  void sectionStarting(const Catch::SectionInfo& /*section*/) override {
    if (depth_++ == 0) harness::begin_pass();
  }
  AssertionResult assertionEnded(const Catch::AssertionStats& stats) override {
    if (!stats.assertionResult.isOk()) harness::mark(harness::Outcome::failed);
    return static_cast<AssertionResult>(true);
  }
  void sectionEnded(const Catch::SectionStats& stats) override {
    if (--depth_ > 0) return;
    if (stats.assertions.total() == 0) harness::report_no_assertion();
    if (const std::string failures = harness::take_failures(); !failures.empty()) {
      std::printf("FAILED: %s", failures.c_str());
      harness::mark(harness::Outcome::failed, failures);
    }
  }
  void testCaseEnded(const Catch::TestCaseStats& /*stats*/) override { harness::end_test(); }

 private:
  int depth_ = 0;
};

CATCH_REGISTER_LISTENER(Listener)

}  // namespace

void harness::raise_failures() {
  if (!is_main_process() || gettid() != getpid()) return;
  if (const std::string failures = take_failures(); !failures.empty()) FAIL_CHECK(failures);
}

void skip(const std::string& reason) {
  if (harness::is_main_process() && environment("FARPOINT_TEST_NO_SKIPS") == "1") {
    FAIL("FARPOINT_TEST_NO_SKIPS is set, but " << reason);
  }
  not_applicable(reason);
}

void not_applicable(const std::string& reason) {
  if (!harness::is_main_process()) throw std::runtime_error("a peer cannot skip: " + reason);
  if (harness::row_required()) FAIL("FARPOINT_TEST_REQUIRE names this row, but " << reason);
  harness::mark(harness::Outcome::skipped, reason);
  throw Catch::TestFailureException{};  // Ends the test quietly: no assertion has failed.
}

}  // namespace farpoint::test

int main(int argc, char** argv) try {
  namespace harness = farpoint::test::harness;
  if (argc > 2 && std::string_view(argv[1]) == "--role") {
    return harness::run_role({argv + 2, argv + argc});
  }
  // A developer's own settings must not point the tests at a real job.
  for (const char* name : {"NAME", "RENDEZVOUS", "TRANSPORTS", "DEVICES", "PATH", "TOPOLOGY",
                           "TIMEOUT", "TOKEN", "LISTEN", "ADVERTISE", "ENCRYPT"}) {
    unsetenv((std::string("FARPOINT_") + name).c_str());
  }
  const std::string wanted = farpoint::environment("FARPOINT_TEST_UCX_VERSION");
  if (const std::string loaded(farpoint::ucp::version()); !loaded.starts_with(wanted))
    throw std::runtime_error("this run is meant for UCX " + wanted + ", but has loaded " + loaded);
  farpoint::asserts_enabled = true;
  setenv("FARPOINT_TEST_ASSERTS", "1", 1);
  harness::start_cleanup_process();
  harness::failure_descriptor();
  const int status = Catch::Session().run(argc, argv);
  return status != 0 || harness::any_failed() ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
