#include "support/peer.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <map>

#include "support/harness.hpp"

namespace farpoint::test {
namespace {

constexpr int inherited_channel = 3;
constexpr int inherited_failures = 4;
constexpr int failed_status = 101;

std::multimap<std::string, Role>& roles() {
  static std::multimap<std::string, Role> all;
  return all;
}

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("socketpair");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

Strings role_command(const std::string& role, const PeerOptions& options) {
  Strings command = options.prefix;
  command.push_back(std::filesystem::read_symlink("/proc/self/exe").string());
  command.insert(command.end(), {"--role", role});
  command.insert(command.end(), options.args.begin(), options.args.end());
  return command;
}

}  // namespace

Peer::Peer(const std::string& role, const PeerOptions& options)
    : Peer(role, options, socket_pair()) {}

Peer::Peer(std::string role, const PeerOptions& options, std::pair<Fd, Fd> sockets)
    : Channel(std::move(sockets.first)),
      Process(role_command(role, options),
              {.env = options.env,
               .capture = options.capture,
               .descriptors = {sockets.second.get(), harness::failure_descriptor()}}),
      role_(std::move(role)) {}

Peer::~Peer() {
  if (!observed() && !running()) {
    const int status = wait();
    if (status != 0 && status != failed_status && status != 128 + SIGKILL) {
      harness::report_failure("peer " + role_ + " ended with status " + std::to_string(status) +
                              "\n" + err());
    }
  }
  kill();
  harness::raise_failures();
}

void Peer::finish(Duration timeout) {
  close();
  if (const int status = wait(timeout); status != 0) {
    throw std::runtime_error("peer " + role_ + " ended with status " + std::to_string(status) +
                             "\n" + err());
  }
}

bool register_role(const char* name, Role role) noexcept {
  roles().emplace(name, role);
  return true;
}

void check_failed(const char* file, int line, const char* condition) {
  harness::report_failure(std::string(file) + ":" + std::to_string(line) + ": ROLE_CHECK(" +
                          condition + ") failed");
  if (!harness::is_main_process()) _exit(failed_status);
}

namespace harness {

int failure_descriptor() {
  static const int descriptor = [] {
    if (!is_main_process()) return inherited_failures;
    const int file = memfd_create("failures", MFD_CLOEXEC);
    fcntl(file, F_SETFL, O_APPEND);
    return file;
  }();
  return descriptor;
}

void report_failure(const std::string& text) {
  dprintf(failure_descriptor(), "%s\n", text.c_str());
}

std::string take_failures() {
  static off_t taken = 0;
  std::string text;
  std::array<char, 4096> block{};
  for (;;) {
    const ssize_t got = pread(failure_descriptor(), block.data(), block.size(), taken);
    if (got <= 0) return text;
    text.append(block.data(), got);
    taken += got;
  }
}

int run_role(const Strings& arguments) {
  const std::string& name = arguments.at(0);
  fcntl(inherited_channel, F_SETFD, FD_CLOEXEC);
  fcntl(inherited_failures, F_SETFD, FD_CLOEXEC);
  Channel parent{Fd(inherited_channel)};
  try {
    if (roles().count(name) != 1) throw std::runtime_error("there must be one role of that name");
    roles().find(name)->second(parent, {arguments.begin() + 1, arguments.end()});
    return 0;
  } catch (const std::exception& error) {
    report_failure("peer " + name + ": " + error.what());
    return failed_status;
  }
}

}  // namespace harness
}  // namespace farpoint::test
