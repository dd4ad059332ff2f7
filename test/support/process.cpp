#include "support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <sstream>

#include "base/text.hpp"
#include "support/harness.hpp"

namespace farpoint::test {
namespace {

Fd memory_file(std::string_view bytes = {}) {
  Fd file = checked_fd(memfd_create("test", MFD_CLOEXEC), "memfd_create");
  if (!bytes.empty() && pwrite(file.get(), bytes.data(), bytes.size(), 0) < 0) {
    throw system_error("pwrite");
  }
  fcntl(file.get(), F_SETFL, O_APPEND);
  return file;
}

std::string contents(const Fd& file) {
  std::string all;
  std::array<char, 65536> block{};
  for (;;) {
    const ssize_t got =
        pread(file.get(), block.data(), block.size(), static_cast<off_t>(all.size()));
    if (got <= 0) return all;
    all.append(block.data(), got);
  }
}

Strings environment_with(const Strings& changes) {
  Strings all;
  for (char** entry = environ; *entry != nullptr; ++entry) all.emplace_back(*entry);
  for (const std::string& change : changes) {
    const std::string start = change.substr(0, change.find('=')) + "=";
    std::erase_if(all, [&](const std::string& entry) { return entry.starts_with(start); });
    if (change.starts_with(start)) all.push_back(change);
  }
  return all;
}

std::vector<char*> pointers(Strings& strings) {
  std::vector<char*> all;
  for (std::string& each : strings) all.push_back(each.data());
  all.push_back(nullptr);
  return all;
}

/// `descriptors[i]` becomes the child's descriptor i, unless it is negative.
pid_t spawn(Strings command, const ProcessOptions& options, const std::vector<int>& descriptors) {
  const int count = static_cast<int>(descriptors.size());
  std::vector<Fd> copies;  // Above every target, so that no dup2 overwrites a later source.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int target = 0; target < count; ++target) {
    if (descriptors[target] < 0) continue;
    copies.emplace_back(fcntl(descriptors[target], F_DUPFD_CLOEXEC, count));
    posix_spawn_file_actions_adddup2(&actions, copies.back().get(), target);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, count);
  if (!options.directory.empty()) {
    posix_spawn_file_actions_addchdir_np(&actions, options.directory.c_str());
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  const int group = harness::is_main_process() ? POSIX_SPAWN_SETPGROUP : 0;
  posix_spawnattr_setflags(
      &attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | group));

  Strings variables = environment_with(options.env);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, command.at(0).c_str(), &actions, &attributes,
                                 pointers(command).data(), pointers(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw system_error("cannot run " + command[0], error);
  return pid;
}

}  // namespace

Process::Process(const Strings& command, const ProcessOptions& options)
    : name_(join(command, " ")),
      out_(options.capture ? memory_file() : Fd()),
      err_(options.capture ? memory_file() : Fd()) {
  const Fd input = memory_file(options.input);
  std::vector<int> descriptors{input.get(), out_.get(), err_.get()};
  descriptors.insert(descriptors.end(), options.descriptors.begin(), options.descriptors.end());
  pid_ = spawn(command, options, descriptors);
  harness::watch_group(pid_);
}

Process::~Process() { kill(); }

bool Process::running() {
  if (status_) return false;
  siginfo_t info{};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == 0) return true;
  signal(SIGKILL);  // Kill its descendants while the zombie still reserves the group's id.
  harness::forget_group(pid_);
  waitpid(pid_, nullptr, 0);
  status_ = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
  return false;
}

int Process::wait(Duration timeout) {
  if (!eventually([&] { return !running(); }, timeout)) {
    throw std::runtime_error("still running: " + name_ + "\n" + out() + err());
  }
  observed_ = true;
  return status_.value_or(-1);
}

void Process::signal(int number) const {
  if (!status_) ::kill(harness::is_main_process() ? -pid_ : pid_, number);
}

void Process::kill() {
  observed_ = true;
  signal(SIGKILL);
  siginfo_t info{};
  while (running()) waitid(P_PID, pid_, &info, WEXITED | WNOWAIT);
}

void Process::stop() {
  signal(SIGSTOP);
  const bool stopped = eventually([&] {
    siginfo_t info{};
    return waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
  });
  if (!stopped) throw std::runtime_error("did not stop: " + name_);
}

std::string Process::out() const { return contents(out_); }
std::string Process::err() const { return contents(err_); }

std::string Process::wait_for_line(std::string_view text, Duration timeout) {
  std::string line;
  const auto has_line = [&](const std::string& written) {
    std::istringstream lines(written);
    while (std::getline(lines, line) && !lines.eof()) {
      if (line.find(text) != std::string::npos) return true;
    }
    return false;
  };
  const auto found = [&] { return has_line(out()) || has_line(err()); };
  if (eventually([&] { return found() || !running(); }, timeout) && found()) return line;
  throw std::runtime_error("no line with " + quote(text) + " from " + name_ + "\n" + out() + err());
}

Output run(const Strings& command, const ProcessOptions& options, Duration timeout) {
  Process process(command, options);
  const int status = process.wait(timeout);
  return {status, process.out(), process.err()};
}

}  // namespace farpoint::test
