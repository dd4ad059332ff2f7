// The C++ yardstick for Thin.tagRoundTrip: prints the mean round trip in microseconds.

#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <farpoint/ucp.hpp>

namespace ucp = farpoint::ucp;
using namespace std::chrono_literals;

int main() {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) != 0) return 1;
  const pid_t child = fork();
  if (child < 0) return 1;
  const int socket = sockets[child == 0];
  // The JVMs are pinned in the same way.
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET(child == 0 ? 1 : 0, &cpu);
  if (sched_setaffinity(0, sizeof cpu, &cpu) != 0) return 1;

  const ucp::Worker worker{
      ucp::Context({.features = {.tag = true}, .overrides = {{"TLS", "shm"}}})};
  std::vector<std::byte> address = worker.address();
  if (write(socket, address.data(), address.size()) < 0) return 1;
  address.resize(1 << 16);
  if (read(socket, address.data(), address.size()) <= 0) return 1;
  const ucp::Endpoint peer(worker, address, {.error_handling = ucp::ErrorHandling::none});

  std::array<std::byte, 8> word{};
  constexpr ucp::Tag ping = 1;
  constexpr ucp::Tag stop = 2;
  if (child == 0) {
    while (worker.recv(word, 0, 0).wait(30s).tag != stop) peer.send(word, ping).wait();
    return 0;
  }
  const auto mean_over = [&](farpoint::Duration time) {
    const auto start = farpoint::Clock::now();
    double trips = 0;
    for (; farpoint::Clock::now() - start < time; trips += 1000) {
      for (int i = 0; i < 1000; ++i) {
        auto answer = worker.recv(word, 0, 0);
        peer.send(word, ping).wait();
        answer.wait();
      }
    }
    return std::chrono::duration<double, std::micro>(farpoint::Clock::now() - start).count() /
           trips;
  };
  mean_over(200ms);
  std::printf("%f\n", mean_over(2s));
  peer.send(word, stop).wait();
  return waitpid(child, nullptr, 0) == child ? 0 : 1;
}
