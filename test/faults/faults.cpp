#include "faults/faults.hpp"

#include <algorithm>
#include <ctime>
#include <filesystem>

#include "base/text.hpp"

namespace farpoint::test {

Usage usage_of(pid_t pid) {
  const std::string folder = "/proc/" + std::to_string(pid);
  const std::string status = read_file(folder + "/status");
  const auto bytes = [&](const std::string& field) {
    return std::stoll(status.substr(status.find(field) + field.size())) * 1024;
  };
  clockid_t clock{};
  timespec spent{};
  ensure(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &spent) == 0,
         "the process has a CPU clock");
  return {.memory = bytes("RssAnon:") + bytes("RssShmem:"),
          .address_space = bytes("VmSize:"),
          .descriptors = std::distance(std::filesystem::directory_iterator(folder + "/fd"), {}),
          .mappings = std::ranges::count(read_file(folder + "/maps"), '\n'),
          .cpu = std::chrono::seconds(spent.tv_sec) + Duration(spent.tv_nsec)};
}

Usage operator-(const Usage& after, const Usage& before) {
  return {after.memory - before.memory, after.address_space - before.address_space,
          after.descriptors - before.descriptors, after.mappings - before.mappings,
          after.cpu - before.cpu};
}

std::string describe(const Usage& usage) {
  return join({std::to_string(usage.cpu / 1ms) + " ms of CPU",
               std::to_string(usage.memory / 1024) + " KiB",
               std::to_string(usage.descriptors) + " descriptors",
               std::to_string(usage.mappings) + " mappings"});
}

void set_limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  if (setrlimit(resource, &limit) != 0) throw system_error("setrlimit");
}

double milliseconds(Duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

std::size_t repeats(std::size_t full) { return sanitized || time_scale() > 1 ? full / 10 : full; }

bool is_link_failure(std::error_code code) {
  return code == errc::peer_lost || code == errc::timed_out || code == errc::unreachable;
}

bool one_sided(const Variant& variant) { return !variant.forced && variant.path != Path::carried; }

void round_trip(const Endpoint& ep, const RemoteSegment& remote, std::size_t size,
                std::uint64_t seed, std::optional<Duration> timeout) {
  const Bytes block = pattern(size, seed);
  Bytes back(size);
  result(ep.put(block, remote.at(0), {.timeout = timeout}));
  result(ep.flush({.timeout = timeout}));
  result(ep.get(back, remote.at(0), {.timeout = timeout}));
  ensure(same(back, block), "a get brings back what was put");
}

void round_trip(NodeProcess& user, std::size_t size, std::uint64_t seed) {
  user.run([](ProcessState& state, std::size_t bytes,
              std::uint64_t with) { round_trip(state.ep, state.remote, bytes, with); },
           size, seed);
}

void collect_log(NodeProcess& process, LogLevel level) {
  process.run(
      [](ProcessState& state, LogLevel from) { state.kept = std::make_shared<LogLines>(from); },
      level);
}

std::size_t logged(NodeProcess& process, const std::string& text) {
  return process.run(
      [](ProcessState& state, const std::string& part) {
        return std::static_pointer_cast<LogLines>(state.kept)->count(part);
      },
      text);
}

Strings permitted(Strings prefix) {
  if (!have_program(prefix.at(0))) skip(prefix[0] + " is not installed");
  Strings command = prefix;
  command.emplace_back("true");
  if (const Output tried = run(command); tried.status != 0) skip("not permitted: " + tried.err);
  return prefix;
}

Background::Background(std::size_t threads,
                       const std::function<void(std::size_t, const std::stop_token&)>& body) {
  for (std::size_t thread = 0; thread < threads; ++thread) {
    threads_.emplace_back([body, thread](const std::stop_token& stop) {
      const std::string failure = message_of([&] { body(thread, stop); });
      if (!failure.empty()) check_failed(__FILE__, __LINE__, failure.c_str());
    });
  }
}

Background::~Background() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

}  // namespace farpoint::test
