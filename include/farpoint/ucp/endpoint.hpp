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

enum class ErrorHandling {
  none,  ///< A dead peer may hang operations, and there is no forced close.
  peer,  ///< A dead peer fails them. UCX then avoids shared memory, unless MM_ERROR_HANDLING is y.
};

struct EndpointOptions {
  ErrorHandling error_handling = ErrorHandling::peer;
  /// Called at most once, where a request's callback would be, and never after `close` or the drop
  /// of the last handle.
  std::function<void(std::error_code)> on_error{};
  std::string name{};
  /// To its own worker, false joins it to the next such endpoint in place of to itself.
  bool allow_loopback = true;
  /// These two are for connecting to a Listener: where from, and whether it learns the worker's id.
  std::optional<SocketAddress> local_address{};
  bool send_client_id = false;
};

struct SocketAddresses {
  SocketAddress local;
  SocketAddress remote;
};

enum class CloseMode {
  graceful,  ///< Delivers what was posted first, so it waits for a stopped peer.
  force,     ///< Needs nothing of the peer. Pending operations end with an error, now or in the
             ///< next calls of `progress`. What was already sent may still arrive.
};

/// One of the connections that make up an endpoint.
struct Lane {
  std::string transport;  ///< As in Resource.
  std::string device;
  bool messages = false;  ///< Carries active messages, tags and streams, and emulated RMA.
  bool rma = false;       ///< Carries puts, gets, atomics or rendezvous data by itself.

  /// False for a lane that only wires up, keeps alive or lends local pointers.
  bool carries_data() const { return messages || rma; }
};

/// Whether a stream receive ends with the first bytes or with a full buffer.
enum class Fill { some, all };

/// A connection to one peer. Dropping it never blocks: it closes by force, or, without error
/// handling, gracefully in the background. Its keys and pending Requests keep it open.
///
/// Buffers, and an active message's header, are borrowed until the operation ends. The calls that
/// give a Status never throw; see Completion.
class FARPOINT_API Endpoint {
 public:
  Endpoint() = default;
  /// `address` is a `Worker::address()`. UCX trusts these bytes.
  Endpoint(const Worker& worker, std::span<const std::byte> address, EndpointOptions options = {});
  /// To a Listener. A refusal comes later, as the endpoint's error.
  Endpoint(const Worker& worker, const SocketAddress& address, EndpointOptions options = {});
  explicit operator bool() const { return state_ != nullptr; }

  /// Ok, the error that ended the connection, or `closed`.
  Status status() const noexcept;
  /// Final once a flush has completed.
  std::vector<Lane> lanes() const;
  /// The distinct transports of the lanes that carry data.
  std::vector<std::string> transports() const;
  /// Of one that was made through a Listener, once it is connected; else nothing.
  std::optional<SocketAddresses> socket_addresses() const;
  /// Null once closed.
  ucp_ep* native() const;

  /// Done when the earlier puts and atomics are complete at the target.
  Request<> flush() const;
  Status flush(Completion& completion) const noexcept;
  /// Closes it for every handle. Closing again does nothing.
  Request<> close(CloseMode mode = CloseMode::graceful) const;
  Status close(CloseMode mode, Completion& completion) const noexcept;

  Request<> send(const ConstBuffer& buffer, Tag tag) const;
  /// Done only when a receive has matched the message.
  Request<> send_sync(const ConstBuffer& buffer, Tag tag) const;

  Request<> send_stream(const ConstBuffer& buffer) const;
  Request<std::size_t> recv_stream(const Buffer& buffer, Fill fill = Fill::some) const;

  Request<> send_active(unsigned id, std::span<const std::byte> header,
                        const ConstBuffer& payload = {}, ActiveOptions options = {}) const;
  Status send_active(unsigned id, std::span<const std::byte> header, const ConstBuffer& payload,
                     ActiveOptions options, Completion& completion) const noexcept;

  /// `packed` is a `Memory::pack()`; UCX trusts these bytes. An access outside `range` fails with
  /// `out_of_bounds` before any byte moves.
  RemoteKey unpack(std::span<const std::byte> packed, RemoteRange range = {}) const;

  /// A finished put frees its source; a flush makes it visible.
  Request<> put(std::span<const std::byte> source, std::uint64_t address, const RemoteKey& key,
                Local local = {}) const;
  Status put(std::span<const std::byte> source, std::uint64_t address, const RemoteKey& key,
             Local local, Completion& completion) const noexcept;
  Request<> get(std::span<std::byte> target, std::uint64_t address, const RemoteKey& key,
                Local local = {}) const;
  Status get(std::span<std::byte> target, std::uint64_t address, const RemoteKey& key, Local local,
             Completion& completion) const noexcept;

  /// With no request: if the Status is pending, the operation has ended by the next flush.
  Status put_implicit(std::span<const std::byte> source, std::uint64_t address,
                      const RemoteKey& key, Local local = {}) const noexcept;
  Status get_implicit(std::span<std::byte> target, std::uint64_t address, const RemoteKey& key,
                      Local local = {}) const noexcept;

  /// Fetches nothing. Like a put, it is visible after a flush.
  Request<> apply(const Atomic& atomic, std::uint64_t address, const RemoteKey& key) const;
  Status apply(const Atomic& atomic, std::uint64_t address, const RemoteKey& key,
               Completion& completion) const noexcept;
  /// Gives the value from before the operation.
  Request<std::uint64_t> fetch(const Atomic& atomic, std::uint64_t address,
                               const RemoteKey& key) const;
  /// `previous` is borrowed, and written on success.
  Status fetch(const Atomic& atomic, std::uint64_t address, const RemoteKey& key,
               std::uint64_t& previous, Completion& completion) const noexcept;

 private:
  friend detail::Access;
  std::shared_ptr<detail::EndpointState> state_;
};

}  // namespace farpoint::ucp
