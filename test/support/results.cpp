// Each line of the results file is: outcome, test, layer, feature, row, reason, with tabs between.
// If the last line's outcome is `started`, the executable died in that test.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <map>
#include <mutex>

#include "base/system.hpp"
#include "base/text.hpp"
#include "support/harness.hpp"
#include "support/util.hpp"

namespace farpoint::test {
namespace harness {
namespace {

constexpr Duration default_limit = std::chrono::seconds(90);

struct Cell {
  std::string layer;
  std::string feature;
  std::string row;
  auto operator<=>(const Cell&) const = default;
};

struct Result {
  Outcome outcome = Outcome::passed;
  std::string reason;
};

struct State {
  std::mutex mutex;
  std::string test;
  Cell cell;
  bool matrix = false;
  std::map<Cell, Result> results;
  bool any_failed = false;
  std::atomic<Deadline> deadline = Deadline::max();
  std::string file = environment("FARPOINT_TEST_RESULTS");
};

State& state() {
  static auto* const instance = new State;  // The watchdog uses it until the very end.
  return *instance;
}

void record(const char* outcome, const Cell& cell, const std::string& reason) {
  if (state().file.empty()) return;
  std::vector<std::string> fields{outcome,      state().test, cell.layer,
                                  cell.feature, cell.row,     reason};
  for (std::string& field : fields) {
    std::ranges::replace_if(
        field, [](char c) { return c == '\t' || c == '\n'; }, ' ');
  }
  const Fd file = checked_fd(
      open(state().file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), state().file);
  dprintf(file.get(), "%s\n", join(fields, "\t").c_str());
}

/// Whether a row that has run used GPUs, and those were simulated.
bool ran_on_simulator(const Cell& cell) {
  const bool uses_gpus = cell.row.starts_with("cuda") ||
                         std::string_view(program_invocation_short_name) == "test_device";
  if (cell.row.empty() || !uses_gpus) return false;
  // Only a peer may have loaded the driver so far. Without a real one, the tests simulate it.
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver == nullptr || dlsym(driver, "simulated_cuda_pinned_bytes") != nullptr;
}

[[noreturn]] void watch() {
  while (Clock::now() < state().deadline.load())
    std::this_thread::sleep_for(std::chrono::seconds(1));
  const std::lock_guard lock(state().mutex);
  dprintf(STDERR_FILENO, "\nFAILED: the watchdog ended %s %s\n%s", quote(state().test).c_str(),
          state().cell.row.c_str(), take_failures().c_str());
  record("failed", state().cell, "hung");
  _exit(1);
}

}  // namespace

void begin_test(const std::string& name) {
  static std::once_flag watchdog;
  std::call_once(watchdog, [] { start_thread("watchdog", watch).detach(); });
  const std::lock_guard lock(state().mutex);
  state().test = name;
  state().matrix = false;
  state().results.clear();
  record("started", {}, {});
}

void begin_pass() {
  allow(default_limit);
  const std::lock_guard lock(state().mutex);
  state().cell = {};
}

void begin_matrix() {
  const std::lock_guard lock(state().mutex);
  state().matrix = true;
}

void begin_row(const std::string& layer, const std::string& feature, const std::string& row) {
  const std::lock_guard lock(state().mutex);
  state().cell = {layer, feature, row};
  if (state().results.try_emplace(state().cell).second) record("started", state().cell, {});
}

void mark(Outcome outcome, const std::string& reason) {
  const std::lock_guard lock(state().mutex);
  Result& result = state().results[state().cell];
  if (outcome > result.outcome) result = {outcome, reason};
  state().any_failed |= outcome == Outcome::failed;
}

void report_no_assertion() {
  const std::lock_guard lock(state().mutex);
  // Catch2 also makes passes that enter no row: after a skip, and when all rows are left out.
  if (state().matrix && state().cell.row.empty()) return;
  if (state().results[state().cell].outcome >= Outcome::skipped) return;
  report_failure("nothing was asserted in " + quote(state().test) + " " + state().cell.row);
}

void end_test() {
  static constexpr std::array names{"passed", "cannot", "skipped", "failed"};
  state().deadline = Deadline::max();
  const std::lock_guard lock(state().mutex);
  if (!state().matrix) state().results.try_emplace(Cell{});
  std::map<std::string, std::vector<std::string>> skipped;
  for (const auto& [cell, result] : state().results) {
    Cell shown = cell;
    if (result.outcome != Outcome::skipped && ran_on_simulator(cell))
      shown.row += " (simulated GPU)";
    record(names.at(static_cast<std::size_t>(result.outcome)), shown, result.reason);
    if (result.outcome == Outcome::skipped) skipped[result.reason].push_back(cell.row);
  }
  record("ended", {}, {});
  if (!state().file.empty()) return;  // The runner reads the file and reports the skips.
  static std::map<std::string, int> seen;
  for (const auto& [reason, rows] : skipped) {
    if (rows.front().empty()) {
      std::printf("skipped %s: %s\n", quote(state().test).c_str(), reason.c_str());
    } else if (seen[reason]++ == 0) {
      std::printf("skipped on %s: %s\n", join(rows).c_str(), reason.c_str());
    }
  }
}

bool row_required() {
  const std::lock_guard lock(state().mutex);
  return std::ranges::count(split_list(environment("FARPOINT_TEST_REQUIRE")), state().cell.row) > 0;
}

bool any_failed() { return state().any_failed; }

}  // namespace harness

void allow(Duration limit) { harness::state().deadline = deadline_after(scaled(limit)); }

}  // namespace farpoint::test
