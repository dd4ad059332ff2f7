#include "measure/peer_process.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::tools {
namespace {

// The peer may have gigabytes to fill or to check before it answers.
constexpr Duration longest_answer = std::chrono::seconds(60);
constexpr Duration longest_exit = std::chrono::seconds(5);

Error peer_ended() { return {errc::peer_lost, "the peer process has died"}; }

void pin(int cpu) {
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  if (sched_setaffinity(0, sizeof only, &only) != 0) {
    throw system_error(fmt::format("cannot pin to CPU {}", cpu));
  }
}

[[noreturn]] void run_child(const std::function<void(const Channel&)>& body,
                            const Channel& parent) noexcept {
  // Ctrl-C reaches both processes. This one then sees the other go, and cleans up.
  std::signal(SIGINT, SIG_IGN);
  try {
    pin(measuring_cpus()[1]);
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

void Channel::send(std::string_view message, errc failure) const {
  const std::string packet = static_cast<char>(failure) + std::string(message);
  // If the other side is gone, the next `receive` says so, or gives its last words.
  ::send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
}

std::string Channel::receive() const {
  if (!ready(patience_)) {
    throw make_error(errc::timed_out, "the peer process has not answered for {}",
                     format_duration(patience_));
  }
  std::string packet(std::size_t{64} << 10U, '\0');
  const ssize_t size = recv(socket_.get(), packet.data(), packet.size(), 0);
  if (size <= 0) throw peer_ended();
  std::string message = packet.substr(1, static_cast<std::size_t>(size) - 1);
  if (packet[0] != 0) throw Error(static_cast<errc>(packet[0]), message);
  return message;
}

bool Channel::ready(Duration timeout) const {
  const auto milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(timeout).count();
  pollfd readable{.fd = socket_.get(), .events = POLLIN, .revents = 0};
  int count = 0;
  do {
    count = poll(&readable, 1, milliseconds > INT_MAX ? -1 : static_cast<int>(milliseconds));
  } while (count < 0 && errno == EINTR);
  return count != 0;
}

void Channel::hang_up() const {
  shutdown(socket_.get(), SHUT_WR);
  char unread = 0;
  while (ready(longest_exit) && recv(socket_.get(), &unread, 1, 0) > 0) {
  }
}

const std::array<int, 2>& measuring_cpus() {
  static const std::array<int, 2> cpus = [] {
    cpu_set_t mask{};
    if (sched_getaffinity(0, sizeof mask, &mask) != 0) throw system_error("cannot list the CPUs");
    std::vector<int> allowed;
    for (int cpu = 0; cpu < CPU_SETSIZE && allowed.size() < 2; ++cpu) {
      if (CPU_ISSET(cpu, &mask)) allowed.push_back(cpu);
    }
    return std::array{allowed.front(), allowed.back()};
  }();
  return cpus;
}

bool measuring_cpus_are_busy() {
  return std::ranges::any_of(measuring_cpus(), [](int cpu) {
    pin(cpu);
    const std::clock_t start = std::clock();
    const Deadline end = deadline_after(std::chrono::milliseconds(50));
    while (Clock::now() < end) {
    }
    return std::clock() - start < CLOCKS_PER_SEC * 35 / 1000;
  });
}

PeerProcess::PeerProcess(const std::function<void(const Channel&)>& body) {
  pin(measuring_cpus()[0]);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("cannot start the peer process");
  }
  channel_ = Channel(Fd(ends[0]), longest_answer);
  const Channel parent(Fd(ends[1]), Duration::max());
  pid_ = fork();
  if (pid_ < 0) throw system_error("cannot start the peer process");
  if (pid_ == 0) {
    channel_ = Channel();
    run_child(body, parent);
  }
}

PeerProcess::~PeerProcess() {
  channel_.hang_up();
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace farpoint::tools
