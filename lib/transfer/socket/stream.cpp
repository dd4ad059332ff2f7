#include "transfer/socket/stream.hpp"

#include <netinet/in.h>

#include "base/format.hpp"
#include "base/network.hpp"

namespace farpoint::detail {
namespace {

msghdr message_of(std::span<const iovec> pieces) {
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(pieces.data());
  message.msg_iovlen = pieces.size();
  return message;
}

std::size_t moved(ssize_t result) {
  if (result > 0) return static_cast<std::size_t>(result);
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  throw socket_error(result == 0 ? 0 : errno);
}

}  // namespace

// One piece takes the simpler call, which saves the kernel two copies from user space.
std::size_t Stream::send(std::span<const iovec> pieces) {
  if (pieces.size() == 1)
    return moved(::send(fd(), pieces[0].iov_base, pieces[0].iov_len, MSG_NOSIGNAL));
  const msghdr message = message_of(pieces);
  return moved(sendmsg(fd(), &message, MSG_NOSIGNAL));
}

std::size_t Stream::receive(std::span<const iovec> pieces) {
  if (pieces.size() == 1) return moved(recv(fd(), pieces[0].iov_base, pieces[0].iov_len, 0));
  msghdr message = message_of(pieces);
  return moved(recvmsg(fd(), &message, 0));
}

Error socket_error(int number) {
  switch (number) {
    case 0:
    case EPIPE:
    case ECONNRESET:
      return {errc::peer_lost, "its process has ended, or has closed the connection"};
    case ECONNREFUSED:
      return {errc::unreachable, "refused the connection"};
    case EFAULT:
      return {errc::invalid_argument,
              "a buffer is not host memory that this process may access in that way"};
    default:
      return {errc::unreachable, std::generic_category().message(number)};
  }
}

void tune_tcp_socket(int socket) {
  set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // The peer's kernel answers these, so a stopped process keeps its links. They also keep a NAT's
  // mapping alive.
  set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 2);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 10);
}

tcp_info tcp_state(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

}  // namespace farpoint::detail
