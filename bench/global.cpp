// What the global address space costs, without its cache, beside the same work in the Node API. It
// starts its peer.
//
//   global [SECONDS]     for each line, 1 by default
//
// The two sides of a line take turns, and each reports its median turn.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <farpoint/global.hpp>
#include <filesystem>

namespace {

namespace fp = farpoint;
namespace gl = farpoint::global;
using Nanoseconds = std::chrono::duration<double, std::nano>;

constexpr std::array transports{"shm", "tcp"};
constexpr std::size_t words = 4096;
constexpr std::size_t stream = 128;

struct Member {
  Member(const std::string& name, const std::string& store, const std::string& transport)
      : node({.name = name,
              .rendezvous = store + "/" + transport,
              .transports = transport,
              .devices = "lo"}),
        plain(node.allocate("plain", 8 * words)),
        space(gl::Space::join(node,
                              {.name = "bench", .members = 2, .bytes = 1 << 20, .cache_bytes = 0})
                  .wait()) {}
  void finish() const { node.barrier("end", 2, {.timeout = std::chrono::hours(1)}).wait(); }

  fp::Node node;
  fp::Segment plain;
  gl::Space space;
};

/// Runs `count` operations, and returns the mean time of one.
using Turn = std::function<double(std::size_t count)>;

template <class F>
Turn timed(F operation) {
  return [operation](std::size_t count) mutable {
    const fp::Deadline start = fp::Clock::now();
    for (std::size_t i = 0; i < count; ++i) operation(i % words);
    return Nanoseconds(fp::Clock::now() - start).count() / static_cast<double>(count);
  };
}

std::vector<double> medians(const std::vector<Turn>& sides, Nanoseconds length) {
  // Turns of about 0.2 ms, so that most of them run without being preempted.
  const double one = std::min({sides[0](16), sides[0](16), sides[0](16)});
  const auto count = std::max<std::size_t>(1, static_cast<std::size_t>(2e5 / one));
  std::vector<std::vector<double>> turns(sides.size());
  const auto end = fp::Clock::now() + length;
  do {
    for (std::size_t side = 0; side < sides.size(); ++side)
      turns[side].push_back(sides[side](count));
  } while (fp::Clock::now() < end);
  std::vector<double> middle;
  for (std::vector<double>& times : turns) {
    std::ranges::sort(times);
    middle.push_back(times[times.size() / 2]);
  }
  return middle;
}

void measure_local(const Member& member, Nanoseconds length) {
  gl::Handle h = member.space.handle();
  const auto here = h.allocate<std::uint64_t>(words);
  const auto times = medians({timed([&](std::size_t i) { h.read(here + i); }),
                              timed([&](std::size_t i) { h.write(here + i, i); })},
                             length);
  std::printf("local read   %5.1f ns\nlocal write  %5.1f ns\n\n", times[0], times[1]);
  std::printf("%-4s %-24s %10s  %-24s %10s  %s\n", "", "global", "ns", "node", "ns", "ratio");
}

void measure_remote(const Member& member, const char* transport, Nanoseconds length) {
  gl::Handle h = member.space.handle();
  const auto there = h.allocate<std::uint64_t>(words, {.home = 2});
  const fp::Endpoint ep = member.node.connect("b").wait();
  const fp::RemoteSegment plain = ep.open("plain").wait();
  std::vector<std::uint64_t> page(512);
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(page));
  const std::span<std::byte> word = bytes.first(8);

  const auto line = [&](const char* ours, auto global, const char* theirs, auto node) {
    const auto times = medians({timed(global), timed(node)}, length);
    std::printf("%-4s %-24s %10.1f  %-24s %10.1f  %.2f\n", transport, ours, times[0], theirs,
                times[1], times[0] / times[1]);
  };
  line(
      "read 8 B", [&](std::size_t i) { h.read(there + i); }, "get",
      [&](std::size_t i) { ep.get(word, plain.at(8 * i)).wait(); });
  line(
      "read 4 KiB", [&](std::size_t) { h.read(there, page); }, "get",
      [&](std::size_t) { ep.get(bytes, plain.at(0)).wait(); });
  line(
      "write 8 B, mfence",
      [&](std::size_t i) {
        h.write(there + i, i);
        h.mfence();
      },
      "put, flush",
      [&](std::size_t i) {
        ep.put(word, plain.at(8 * i));
        ep.flush().wait();
      });
  line(
      "128 writes, mfence",
      [&](std::size_t) {
        for (std::size_t i = 0; i < stream; ++i) h.write(there + i * 37 % words, i);
        h.mfence();
      },
      "128 puts, flush",
      [&](std::size_t) {
        for (std::size_t i = 0; i < stream; ++i) ep.put(word, plain.at(i * 37 % words * 8));
        ep.flush().wait();
      });
  const auto atomic = [&](std::size_t) { ep.fetch_add(plain.at(0), std::uint64_t{1}).wait(); };
  const auto two_atomics = [&](std::size_t i) {
    atomic(i);
    atomic(i);
  };
  line(
      "fetch_add", [&](std::size_t) { h.fetch_add(there, 1); }, "fetch_add", atomic);
  line(
      "lock, unlock", [&](std::size_t) { h.lock(there).unlock(); }, "2 round trips", two_atomics);
  line(
      "lock_shared, unlock", [&](std::size_t) { h.lock_shared(there).unlock(); }, "2 round trips",
      two_atomics);
}

int run_member(const std::string& name, const std::string& store, Nanoseconds length) try {
  for (const char* transport : transports) {
    const Member member(name, store, transport);
    if (name == "a" && transport == transports[0]) measure_local(member, length);
    if (name == "a") measure_remote(member, transport, length);
    member.finish();
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  const std::chrono::duration<double> length(argc > 1 ? std::atof(argv[1]) : 1);
  if (argc > 2 || !(length.count() > 0 && length.count() <= 60)) {
    std::fputs("usage: global [SECONDS], with up to 60 seconds for each line\n", stderr);
    return 2;
  }
  std::string directory = std::filesystem::temp_directory_path() / "farpoint-global-XXXXXX";
  const pid_t peer = mkdtemp(directory.data()) != nullptr ? fork() : -1;
  if (peer < 0) {
    std::perror("cannot start the peer");
    return 1;
  }
  const int status = run_member(peer == 0 ? "b" : "a", "file://" + directory, length);
  if (peer == 0) return status;
  int peer_status = 0;
  waitpid(peer, &peer_status, 0);
  std::filesystem::remove_all(directory);
  return status != 0 || peer_status != 0 ? 1 : 0;
}
