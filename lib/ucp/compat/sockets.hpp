#pragma once

// Follows the sockets that UCX opens for Farpoint. UCX lets a child process inherit them, and a
// peer then sees no death for as long as that child lives.

#include <cstdint>

namespace farpoint::ucp::compat {

/// From now on, no child inherits such a socket. Returns false if UCX's calls cannot be redirected.
bool redirect_socket_calls();

/// Names one socket, even after its descriptor has been used again.
struct SocketId {
  int fd = -1;
  std::uint64_t serial = 0;

  explicit operator bool() const { return serial != 0; }
};

/// Returns the socket from which this thread has just read the byte before `end`, if any.
SocketId socket_that_delivered(const void* end);

bool is_open(SocketId socket);

/// Counts the sockets that have been closed, so that `is_open` need not be asked again and again.
std::uint64_t closed_sockets();

}  // namespace farpoint::ucp::compat
