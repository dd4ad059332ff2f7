#pragma once

#include <functional>
#include <memory>

#include "farpoint/ucp/endpoint.hpp"
#include "farpoint/ucp/worker.hpp"

namespace farpoint::ucp {

/// A client that waits for an answer. If dropped, it is rejected.
class FARPOINT_API ConnectionRequest {
 public:
  ConnectionRequest(ConnectionRequest&& other) noexcept = default;
  ConnectionRequest& operator=(ConnectionRequest&& other) noexcept;
  ~ConnectionRequest() { reject(); }

  const SocketAddress& client() const { return client_; }
  /// Its worker's, or 0 unless it asked to send that.
  std::uint64_t client_id() const { return client_id_; }
  /// On the listener's worker. Both sides must choose the same error handling.
  Endpoint accept(EndpointOptions options = {});
  /// The client's endpoint fails with `unreachable`.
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
  /// Port 0 picks a free one. `on_request` runs where a request's callback would.
  Listener(const Worker& worker, const SocketAddress& address,
           std::function<void(ConnectionRequest)> on_request);
  explicit operator bool() const { return state_ != nullptr; }

  /// With the port that was bound.
  SocketAddress address() const;
  /// Frees the port and rejects unanswered clients. Accepted endpoints live on.
  void close() const;
  /// Null once closed.
  ucp_listener* native() const;

 private:
  std::shared_ptr<detail::ListenerState> state_;
};

}  // namespace farpoint::ucp
