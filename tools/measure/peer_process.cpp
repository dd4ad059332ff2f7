#include "measure/peer_process.hpp"

#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <set>

#include "base/fork.hpp"
#include "base/format.hpp"

namespace farpoint::tools {
namespace {

void pin_to(int cpu) { pin(std::array{cpu}); }

[[noreturn]] void run_child(const std::function<void(const Channel&)>& body,
                            const Channel& parent) noexcept {
  // Ctrl-C reaches both processes. This one then sees the other go, and cleans up.
  std::signal(SIGINT, SIG_IGN);
  try {
    pin_to(measuring_cpus()[1]);
    body(parent);
    _exit(0);
  } catch (const Error& error) {
    parent.send(error.what(), static_cast<errc>(error.code().value()));
  } catch (const std::exception& error) {
    parent.send(error.what(), errc::io_error);
  }
  _exit(1);
}

}  // namespace

std::vector<int> current_cpus() {
  cpu_set_t mask{};
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) throw system_error("cannot list the CPUs");
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

void pin(std::span<const int> cpus) {
  cpu_set_t mask{};
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  const std::set<int> wanted(cpus.begin(), cpus.end());
  // The kernel also accepts a set in which only some of the CPUs are allowed.
  if (sched_setaffinity(0, sizeof mask, &mask) != 0 || current_cpus().size() != wanted.size()) {
    throw make_error(errc::not_found, "this process may not run on all of the CPUs {}",
                     fmt::join(wanted, ","));
  }
}

const std::vector<int>& allowed_cpus() {
  static const std::vector<int> cpus = current_cpus();
  return cpus;
}

std::array<int, 2> measuring_cpus() {
  const std::vector<int>& cpus = allowed_cpus();
  return {cpus[0], cpus[cpus.size() > 1 ? 1 : 0]};
}

bool measuring_cpus_are_busy() {
  return std::ranges::any_of(measuring_cpus(), [](int cpu) {
    pin_to(cpu);
    const std::clock_t start = std::clock();
    const Deadline end = deadline_after(std::chrono::milliseconds(50));
    while (Clock::now() < end) {
    }
    return std::clock() - start < CLOCKS_PER_SEC * 35 / 1000;
  });
}

PeerProcess::PeerProcess(const std::function<void(const Channel&)>& body, Duration timeout) {
  pin_to(measuring_cpus()[0]);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("cannot start the peer process");
  }
  channel_ = Channel(Fd(ends[0]), timeout);
  const Channel parent(Fd(ends[1]), Duration::max());
  keep_in_child(ends[1]);
  pid_ = fork();
  if (pid_ < 0) throw system_error("cannot start the peer process");
  if (pid_ == 0) run_child(body, parent);
}

PeerProcess::~PeerProcess() {
  channel_.hang_up();
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace farpoint::tools
