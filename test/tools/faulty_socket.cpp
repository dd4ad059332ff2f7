// A library to preload, which plays a faulty NIC: it changes one bit of every large `sendmsg`. With
// FAULTY_SOCKET=crash it kills the sender instead.

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <vector>

extern "C" [[gnu::visibility("default")]] ssize_t sendmsg(int fd, const msghdr* message,
                                                          int flags) {
  // Only payload is this long, so the frames' headers stay intact.
  constexpr std::size_t large = 32768;
  std::vector<iovec> pieces(message->msg_iov, message->msg_iov + message->msg_iovlen);
  std::vector<char> changed;
  const auto victim =
      std::ranges::find_if(pieces, [](const iovec& piece) { return piece.iov_len >= large; });
  if (victim != pieces.end()) {
    const char* const fault = std::getenv("FAULTY_SOCKET");
    if (fault != nullptr && std::string_view(fault) == "crash") std::raise(SIGKILL);
    const char* const bytes = static_cast<const char*>(victim->iov_base);
    changed.assign(bytes, bytes + victim->iov_len);
    changed[large / 2] ^= 1;
    victim->iov_base = changed.data();
  }
  msghdr sent = *message;
  sent.msg_iov = pieces.data();
  return syscall(SYS_sendmsg, fd, &sent, flags);
}
