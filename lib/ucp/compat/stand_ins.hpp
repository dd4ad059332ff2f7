#pragma once

namespace farpoint::ucp::detail {

/// Does nothing. Calling it makes a static link take the functions that only UCX calls.
void link_stand_ins();

/// While it lives, each tcp connection that this thread makes or accepts keeps a socket of its own.
/// UCX would merge those of the two directions, and crashes in that when they come and go. The peer
/// must do the same, and for every connection of the worker.
class SeparateSockets {
 public:
  SeparateSockets();
  SeparateSockets(const SeparateSockets&) = delete;
  SeparateSockets& operator=(const SeparateSockets&) = delete;
  ~SeparateSockets();
};

}  // namespace farpoint::ucp::detail
