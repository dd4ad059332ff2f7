// What the files of test/support share. Tests do not include it.
#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

namespace farpoint::test::harness {

/// Starts a process that waits for this one to end, however it ends, and then kills the watched
/// process groups and removes the temporary files.
void start_cleanup_process();
/// False in a peer. A peer has no cleanup process, so its children stay in its process group.
bool is_main_process();
void watch_group(pid_t group);
void forget_group(pid_t group);
const std::string& temp_root();

// Failures from other processes and threads collect in one file that every peer inherits.
int failure_descriptor();
void report_failure(const std::string& text);
std::string take_failures();
/// Hands the collected failures to Catch2. Does nothing unless it is called on Catch2's thread.
void raise_failures();
int run_role(const std::vector<std::string>& arguments);

// One result for each test, or each row of a test, appended to FARPOINT_TEST_RESULTS.
/// If a test is marked twice, the outcome that is later in this list wins.
enum class Outcome { passed, cannot, skipped, failed };
void begin_test(const std::string& name);
/// Catch2 runs a test's body once for each section.
void begin_pass();
void begin_row(const std::string& layer, const std::string& feature, const std::string& row);
void begin_matrix();
void mark(Outcome outcome, const std::string& reason = {});
/// Fails the running test or row for having asserted nothing, unless it was skipped.
void report_no_assertion();
void end_test();
bool row_required();
bool any_failed();

/// Pairs of transport and device, as UCX names them.
std::vector<std::pair<std::string, std::string>> ucx_resources();
const char* source_directory();

}  // namespace farpoint::test::harness
