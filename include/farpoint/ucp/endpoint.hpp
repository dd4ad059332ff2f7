#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "farpoint/ucp/memory.hpp"
#include "farpoint/ucp/request.hpp"
#include "farpoint/ucp/worker.hpp"

namespace farpoint::ucp {

/// Both ends of a connection must choose the same.
enum class ErrorHandling {
  none,      ///< Operations may hang if the peer dies, and a forced close is not available.
  peer,      ///< Operations fail if the peer dies. UCX then uses shared memory only if the setting
             ///< MM_ERROR_HANDLING is y.
  failover,  ///< Like `peer`, but UCX first tries to go on over another lane. It needs UCX 1.21.
};

struct EndpointOptions {
  ErrorHandling error_handling = ErrorHandling::peer;
  /// Called at most once when the connection fails, at the end of a `Worker::progress`. It is never
  /// called after `close`, or after the last handle is destroyed.
  std::function<void(std::error_code)> on_error{};
  std::string name{};
  /// Matters only for an endpoint to its own worker. If true, the endpoint is connected to itself.
  /// If false, it is paired with the next such endpoint.
  bool allow_loopback = true;
  /// The address from which to connect to a Listener.
  std::optional<SocketAddress> local_address{};
  /// Whether to send `WorkerOptions::client_id` to the Listener.
  bool send_client_id = false;
};

struct SocketAddresses {
  SocketAddress local;
  SocketAddress remote;
};

enum class CloseMode {
  graceful,  ///< First delivers what was posted, so it waits for a peer that is stopped.
  force,     ///< Does not wait for the peer. Pending operations fail, either at once or in the
             ///< next calls of `progress`. Data that was already sent may still arrive.
};

/// One of the connections that make up an endpoint.
struct Lane {
  std::string transport;  ///< As in Resource.
  std::string device;
  bool messages = false;  ///< Carries active messages, tags and streams, and emulated RMA.
  bool rma = false;       ///< Carries puts, gets, atomics or rendezvous data by itself.

  /// False for a lane that serves only for wire-up, keep-alive or `RemoteKey::local_pointer`.
  bool carries_data() const { return messages || rma; }
};

/// Whether a stream receive completes as soon as any bytes arrive, or only with a full buffer.
enum class Fill { some, all };

/// Bytes of a stream in UCX's own buffer, which goes back to UCX when this object is destroyed.
/// They stay valid after their endpoint has failed or been closed.
class FARPOINT_API StreamData {
 public:
  StreamData(StreamData&& other) noexcept
      : worker_(std::exchange(other.worker_, nullptr)), bytes_(std::exchange(other.bytes_, {})) {}
  StreamData& operator=(StreamData&& other) noexcept {
    std::swap(worker_, other.worker_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~StreamData();

  /// They are in host memory, and have no alignment.
  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  friend class Endpoint;
  StreamData() = default;
  detail::WorkerState* worker_ = nullptr;
  std::span<const std::byte> bytes_;
};

/// A connection to one peer. Its RemoteKeys and pending Requests keep it open. Destroying the last
/// handle never blocks: it closes the endpoint by force, or gracefully in the background if the
/// endpoint has no error handling.
///
/// The caller owns every buffer, iov list and active message header, and must keep it valid until
/// the operation completes. Until then the caller must not change a source or read a target. The
/// calls that return a Status never throw; see Completion.
class FARPOINT_API Endpoint {
 public:
  Endpoint() = default;
  /// Connects to the worker whose `Worker::address()` this is. UCX does not validate the bytes, and
  /// does not need them after the call.
  Endpoint(const Worker& worker, std::span<const std::byte> address, EndpointOptions options = {});
  /// Connects to a Listener. If that rejects the connection, the endpoint fails later.
  Endpoint(const Worker& worker, const SocketAddress& address, EndpointOptions options = {});
  explicit operator bool() const { return state_ != nullptr; }

  /// Returns ok, the error with which the connection failed, or `closed`.
  Status status() const noexcept;
  /// The lanes may change during wire-up. They are final once a flush has completed.
  std::vector<Lane> lanes() const;
  /// Returns the distinct transports of the lanes that carry data.
  std::vector<std::string> transports() const;
  /// Returns nothing unless the endpoint was made through a Listener and is connected.
  std::optional<SocketAddresses> socket_addresses() const;
  /// Returns null once the endpoint is closed.
  ucp_ep* native() const;

  /// Completes when this endpoint's earlier puts and atomics have completed at the target.
  Request<> flush() const;
  Status flush(Completion& completion) const noexcept;
  /// Closes the endpoint for all its handles. Closing it again does nothing.
  Request<> close(CloseMode mode = CloseMode::graceful) const;
  Status close(CloseMode mode, Completion& completion) const noexcept;

  /// Sends a tagged message. Like `send_stream` and `send_active`, it completes when the buffer may
  /// be reused, which does not mean that the peer has received it.
  Request<> send(const ConstBuffer& buffer, Tag tag) const;
  /// Like `send`, but completes only after a receive has matched the message.
  Request<> send_sync(const ConstBuffer& buffer, Tag tag) const;

  Request<> send_stream(const ConstBuffer& buffer) const;
  /// Completes as `fill` says, with the number of bytes received.
  Request<std::size_t> recv_stream(const Buffer& buffer, Fill fill = Fill::some) const;
  /// Takes the stream's next bytes without copying them, or nothing if none have arrived. It does
  /// not progress the worker. It throws the endpoint's status once that is not ok.
  std::optional<StreamData> recv_stream_data() const;

  Request<> send_active(unsigned id, std::span<const std::byte> header,
                        const ConstBuffer& payload = {}, ActiveOptions options = {}) const;
  Status send_active(unsigned id, std::span<const std::byte> header, const ConstBuffer& payload,
                     ActiveOptions options, Completion& completion) const noexcept;

  /// Unpacks the result of the peer's `Memory::pack()`. UCX does not validate the bytes, and does
  /// not need them after the call. An access outside `range` fails with `out_of_bounds` before any
  /// byte moves.
  RemoteKey unpack(std::span<const std::byte> packed, RemoteRange range = {}) const;

  /// Completes when `source` may be reused. The data is certain to be at the target only after a
  /// later flush has completed.
  Request<> put(std::span<const std::byte> source, std::uint64_t address, const RemoteKey& key,
                Local local = {}) const;
  Status put(std::span<const std::byte> source, std::uint64_t address, const RemoteKey& key,
             Local local, Completion& completion) const noexcept;
  /// Completes when the data is in `target`.
  Request<> get(std::span<std::byte> target, std::uint64_t address, const RemoteKey& key,
                Local local = {}) const;
  Status get(std::span<std::byte> target, std::uint64_t address, const RemoteKey& key, Local local,
             Completion& completion) const noexcept;

  /// These two report no completion. If the Status is pending, the buffer stays in use until the
  /// next flush has completed.
  Status put_implicit(std::span<const std::byte> source, std::uint64_t address,
                      const RemoteKey& key, Local local = {}) const noexcept;
  Status get_implicit(std::span<std::byte> target, std::uint64_t address, const RemoteKey& key,
                      Local local = {}) const noexcept;

  /// Posts an atomic without fetching a result. Like a put, it is visible after a flush.
  Request<> apply(const Atomic& atomic, std::uint64_t address, const RemoteKey& key) const;
  Status apply(const Atomic& atomic, std::uint64_t address, const RemoteKey& key,
               Completion& completion) const noexcept;
  /// Posts an atomic, and completes with the value from before the operation.
  Request<std::uint64_t> fetch(const Atomic& atomic, std::uint64_t address,
                               const RemoteKey& key) const;
  /// `previous` must stay valid until the operation completes. It is written only on success.
  Status fetch(const Atomic& atomic, std::uint64_t address, const RemoteKey& key,
               std::uint64_t& previous, Completion& completion) const noexcept;

 private:
  friend detail::Access;
  std::shared_ptr<detail::EndpointState> state_;
};

}  // namespace farpoint::ucp
