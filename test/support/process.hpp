// Other programs. None outlives its Process, or the test executable, however that ends.
//
//   test::Output done = test::run({test::build_path("tools/farpoint"), "ls"});
//   test::Process server({"redis-server", "--port", port});  // in the background
//   std::string line = server.wait_for_line("Ready");
//
// A call whose timeout passes throws, which fails the test.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/system.hpp"
#include "support/util.hpp"

namespace farpoint::test {

using Strings = std::vector<std::string>;

struct ProcessOptions {
  /// `NAME=VALUE` sets a variable and `NAME` unsets it; the rest is inherited.
  Strings env{};
  std::string directory{};
  /// What the program reads from stdin.
  std::string input{};
  /// Otherwise stdout and stderr are the test's own.
  bool capture = true;
  /// Become the child's descriptors 3, 4, ...
  std::vector<int> descriptors{};
};

class Process {
 public:
  explicit Process(const Strings& command, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool running();
  /// The exit status, or 128 + the signal that ended it.
  int wait(Duration timeout = default_timeout);

  /// To the process and its descendants.
  void signal(int number) const;
  /// SIGKILL; returns once it is dead.
  void kill();
  /// SIGSTOP; returns once it has stopped.
  void stop();
  void resume() const { signal(SIGCONT); }

  /// What it has written so far.
  std::string out() const;
  std::string err() const;
  /// The first whole line of stdout or stderr that contains `text`.
  std::string wait_for_line(std::string_view text, Duration timeout = default_timeout);

 protected:
  /// Whether the test has called `wait` or `kill`, and so knows how it ended.
  bool observed() const { return observed_; }

 private:
  std::string name_;
  Fd out_;
  Fd err_;
  pid_t pid_ = 0;
  std::optional<int> status_;
  bool observed_ = false;
};

struct Output {
  int status = 0;
  std::string out;
  std::string err;
};

Output run(const Strings& command, const ProcessOptions& options = {},
           Duration timeout = std::chrono::seconds(60));

}  // namespace farpoint::test
