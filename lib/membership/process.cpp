// Reads from /proc what identifies this process, and whether another one is alive.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <iterator>
#include <optional>
#include <sstream>

#include "membership/directory.hpp"
#include "membership/presence.hpp"

namespace farpoint::detail {
namespace {

struct Status {
  char state = 0;
  std::uint64_t flags = 0;
  std::uint64_t threads = 0;
  std::uint64_t start_time = 0;
};

// Unlike an ifstream, this leaves no descriptor to a child that is started meanwhile.
std::string read_proc_file(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 2048> text{};
  const ssize_t size = file ? read(file.get(), text.data(), text.size()) : 0;
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

// The fields are those of proc(5). The second is the command, which may hold any character.
std::optional<Status> read_status(const std::string& process) {
  const std::string text = read_proc_file("/proc/" + process + "/stat");
  const std::size_t command_end = text.rfind(')');
  if (command_end == std::string::npos) return std::nullopt;
  std::istringstream fields(text.substr(command_end + 1));
  const auto skip = [&](int count) {
    for (std::string word; count > 0; --count) fields >> word;
  };
  Status status;
  fields >> status.state;
  skip(5);
  fields >> status.flags;
  skip(10);
  fields >> status.threads;
  skip(1);
  fields >> status.start_time;
  return fields ? std::optional(status) : std::nullopt;
}

// A process in a new PID namespace may still see its parent's /proc.
bool proc_uses_our_pids() {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self", error) == std::to_string(getpid());
}

std::uint64_t namespace_id(const char* path) {
  struct stat status {};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Place current_place() {
  Place place;
  std::istringstream(read_proc_file("/proc/sys/kernel/random/boot_id")) >> place.boot_id;
  place.network_namespace = namespace_id("/proc/thread-self/ns/net");
  place.pid_namespace = namespace_id("/proc/thread-self/ns/pid");
  return place;
}

Peer describe_process(std::string name, std::uint64_t incarnation, std::string metadata) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return {.name = std::move(name),
          .incarnation = incarnation,
          .host = host.data(),
          .pid = getpid(),
          .metadata = std::move(metadata)};
}

std::uint64_t own_start_time() { return read_status("self").value_or(Status{}).start_time; }

Liveness probe_process(std::int64_t pid, std::uint64_t start_time) {
  if (pid <= 0) return Liveness::unknown;
  if (kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH) return Liveness::dead;
  if (start_time == 0 || !proc_uses_our_pids()) return Liveness::unknown;
  const auto status = read_status(std::to_string(pid));
  if (!status) return Liveness::unknown;
  // The kernel sets PF_SIGNALED at once, while a killed process may take long to free its memory.
  constexpr std::uint64_t killed_by_signal = 0x400;
  // A main thread that has exited shows as a zombie even while other threads still run.
  const bool zombie = (status->state == 'Z' || status->state == 'X') && status->threads <= 1;
  const bool dead =
      zombie || (status->flags & killed_by_signal) != 0 || status->start_time != start_time;
  return dead ? Liveness::dead : Liveness::alive;
}

}  // namespace farpoint::detail
