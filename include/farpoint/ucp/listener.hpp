#pragma once

#include <functional>
#include <memory>

#include "farpoint/ucp/endpoint.hpp"
#include "farpoint/ucp/worker.hpp"

namespace farpoint::ucp {

/// A client that waits to be accepted. Destroying an unanswered request rejects the client.
class FARPOINT_API ConnectionRequest {
 public:
  ConnectionRequest(ConnectionRequest&& other) noexcept = default;
  ConnectionRequest& operator=(ConnectionRequest&& other) noexcept;
  ~ConnectionRequest() { reject(); }

  const SocketAddress& client() const { return client_; }
  /// Returns the client's `WorkerOptions::client_id`, or 0 if it did not set `send_client_id`.
  std::uint64_t client_id() const { return client_id_; }
  /// Creates the endpoint on the listener's worker. Both sides must choose the same error handling.
  Endpoint accept(EndpointOptions options = {});
  /// Creates the endpoint on another worker of the listener's context. The call uses both workers,
  /// so the ThreadMode of each must allow it on this thread.
  Endpoint accept_on(const Worker& worker, EndpointOptions options = {});
  /// Makes the client's endpoint fail with `unreachable`.
  void reject() noexcept;

 private:
  friend detail::ListenerState;
  ConnectionRequest() = default;
  std::shared_ptr<detail::ListenerState> listener_;
  ucp_conn_request* request_ = nullptr;
  SocketAddress client_;
  std::uint64_t client_id_ = 0;
};

class FARPOINT_API Listener {
 public:
  Listener() = default;
  /// Port 0 picks a free port. `on_request` runs at the end of a `Worker::progress`, outside UCX.
  Listener(const Worker& worker, const SocketAddress& address,
           std::function<void(ConnectionRequest)> on_request);
  explicit operator bool() const { return state_ != nullptr; }

  /// Returns the address with the port that was actually bound.
  SocketAddress address() const;
  /// Frees the port and rejects unanswered clients. Accepted endpoints stay open.
  void close() const;
  /// Returns null once the listener is closed.
  ucp_listener* native() const;

 private:
  std::shared_ptr<detail::ListenerState> state_;
};

}  // namespace farpoint::ucp
