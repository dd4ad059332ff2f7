#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/system.hpp"
#include "support/harness.hpp"

namespace farpoint::test::harness {
namespace {

constexpr const char* root_variable = "FARPOINT_TEST_TEMP";
int cleanup_pipe = -1;

/// A positive message adds that process group, and a negative one removes it.
void tell(pid_t message) {
  if (is_main_process() && write(cleanup_pipe, &message, sizeof message) < 0) std::abort();
}

[[noreturn]] void clean_up_at_end_of(int pipe) {
  setsid();  // A Ctrl-C must not end it first.
  std::set<pid_t> groups;
  for (pid_t message = 0; read(pipe, &message, sizeof message) > 0;) {
    if (message > 0) {
      groups.insert(message);
    } else {
      groups.erase(-message);
    }
  }
  for (const pid_t group : groups) kill(-group, SIGKILL);
  std::error_code ignored;
  std::filesystem::remove_all(temp_root(), ignored);
  _exit(0);
}

}  // namespace

void start_cleanup_process() {
  std::string root = std::filesystem::temp_directory_path() / "fp-test-XXXXXX";
  if (mkdtemp(root.data()) == nullptr) throw system_error("mkdtemp");
  // Peers that run as another user must be able to reach their files in it.
  std::filesystem::permissions(root, std::filesystem::perms{0711});
  setenv(root_variable, root.c_str(), 1);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw system_error("pipe");
  const pid_t child = fork();
  if (child < 0) throw system_error("fork");
  if (child == 0) {
    close(ends[1]);
    clean_up_at_end_of(ends[0]);
  }
  close(ends[0]);
  cleanup_pipe = ends[1];
}

bool is_main_process() { return cleanup_pipe >= 0; }
void watch_group(pid_t group) { tell(group); }
void forget_group(pid_t group) { tell(-group); }

const std::string& temp_root() {
  static const std::string root = environment(root_variable);
  return root;
}

}  // namespace farpoint::test::harness
