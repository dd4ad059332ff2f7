// An owner that is linked to the shared library, unlike the tests. It serves until SIGTERM.

#include <csignal>
#include <cstdio>

#include "farpoint/farpoint.hpp"

int main() try {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);

  const farpoint::Node node({.name = "owner"});
  const farpoint::Segment data = node.allocate("data", std::size_t{1} << 20U);
  std::fputs("ready\n", stderr);
  int received = 0;
  return sigwait(&signals, &received);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
