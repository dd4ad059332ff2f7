#pragma once

// Keeps the events of UCX's tcp connection manager from crashing the process when a client is
// rejected or accepted on another worker, or when a listener is closed. In all versions:
//
// - A listener forgets the sockets that it has accepted. If a request arrives on one after the
//   listener has been destroyed, UCX calls into freed memory.
// - When UCX's thread finds a worker locked, it queues the event by its descriptor, for that
//   worker's next progress. By then the socket may want other events, or belong to another worker,
//   and its descriptor may be that of another socket.
// - If UCX's thread cannot watch an accepted socket, the listener corrupts its own state.

#include <ucp/api/ucp.h>

#include <cstdint>

namespace farpoint::ucp::compat {

/// Redirects some of UCX's calls for the rest of the process. Returns false if it cannot.
bool follow_socket_events();

/// Names one registration of a socket with UCX's thread, even after its descriptor is used again.
struct Registration {
  int fd = -1;
  std::uint32_t serial = 0;
  friend bool operator==(Registration, Registration) = default;
};

/// One of UCP's listeners. The caller holds the lock of its worker.
class NativeListener {
 public:
  ucs_status_t open(ucp_worker_h worker, const ucp_listener_params_t& params);
  void reject(ucp_conn_request_h request) const;
  /// Also ends the clients whose requests have not reached the listener's handler.
  void close();

  /// Returns null unless it is open.
  ucp_listener_h get() const { return native_; }

 private:
  ucp_listener_h native_ = nullptr;
  Registration socket_;
};

}  // namespace farpoint::ucp::compat
