#pragma once

#include <netinet/tcp.h>
#include <sys/uio.h>

#include <span>

#include "base/system.hpp"

namespace farpoint::detail {

/// The bytes of a connected, non-blocking socket. A failure is thrown: `peer_lost` if the other
/// side has closed or reset the connection, and `unreachable` if the network has failed.
class Stream {
 public:
  explicit Stream(Fd socket) : socket_(std::move(socket)) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  int fd() const { return socket_.get(); }
  Fd take_socket() { return std::move(socket_); }

  // These return how many bytes they have moved. Each takes at most IOV_MAX pieces.
  virtual std::size_t send(std::span<const iovec> pieces);
  virtual std::size_t receive(std::span<const iovec> pieces);
  /// Sends what `send` has taken but kept. Returns whether nothing is left.
  virtual bool flush() { return true; }
  /// Whether `receive` may have bytes although the socket is not readable.
  virtual bool buffered() const { return false; }
  /// Advances the stream's own handshake, and returns whether it is complete.
  virtual bool ready() { return true; }

 private:
  Fd socket_;
};

/// Returns the error for a socket call that has failed with `number`, or for its end if that is 0.
Error socket_error(int number);

/// Makes a TCP socket send at once, and notice a host that has vanished.
void tune_tcp_socket(int socket);

/// Returns zeroes for any other kind of socket.
tcp_info tcp_state(int socket);

}  // namespace farpoint::detail
