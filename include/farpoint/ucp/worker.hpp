#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "farpoint/base/time.hpp"
#include "farpoint/ucp/context.hpp"
#include "farpoint/ucp/request.hpp"

namespace farpoint::ucp {

/// Which threads may use a worker and its endpoints, keys, listeners and requests. Destroying a
/// handle counts as using it.
enum class ThreadMode {
  single,      ///< The thread that made it.
  serialized,  ///< One thread at a time, under the caller's lock.
  multi,       ///< Any thread at any time.
};

/// The events that wake a sleeping worker. If none is chosen, all of them do.
struct WakeEvents {
  bool rma = false;
  bool atomic = false;
  bool tag_send = false;
  bool tag_recv = false;
  bool tx = false;
  bool rx = false;
  bool edge_triggered = false;
};

struct WorkerOptions {
  ThreadMode thread_mode = ThreadMode::single;
  /// The CPUs near which UCX places the worker's resources, and on which its progress thread runs.
  std::vector<unsigned> cpus{};
  WakeEvents events{};
  void* user_data = nullptr;
  /// Starts a thread that progresses the worker and, given the `wakeup` feature, sleeps when it is
  /// idle. It implies `ThreadMode::multi`, and the caller must then not use `arm` or `wait`.
  bool progress_thread = false;
  std::string name{};
  /// The id that its endpoints send to a Listener if they set `send_client_id`.
  std::uint64_t client_id = 0;
};

/// A message that `Worker::claim` took out of matching. Destroying it discards the message.
class FARPOINT_API TagMessage {
 public:
  TagMessage(TagMessage&& other) noexcept = default;
  TagMessage& operator=(TagMessage&& other) noexcept;
  ~TagMessage();

  TagInfo info() const { return info_; }
  /// Receives the message into `buffer`, as `Worker::recv` does. It can be called only once.
  Request<TagInfo> recv(const Buffer& buffer);

 private:
  friend class Worker;
  TagMessage() = default;
  std::shared_ptr<detail::WorkerState> worker_;
  ucp_recv_desc* message_ = nullptr;
  TagInfo info_;
};

/// The way back to the sender of an active message, for answering after the handler has returned.
/// UCX or an Endpoint owns the connection, so this handle neither closes it nor keeps it open. Once
/// the connection has ended, every send fails with `status()`.
class FARPOINT_API ReplyEndpoint {
 public:
  ReplyEndpoint() = default;
  explicit operator bool() const { return state_ != nullptr; }

  /// Returns ok, the error with which the connection failed, or `closed`.
  Status status() const noexcept;
  /// These two work as those of Endpoint do.
  Request<> send(const ConstBuffer& buffer, Tag tag) const;
  Request<> send_active(unsigned id, std::span<const std::byte> header,
                        const ConstBuffer& payload = {}, ActiveOptions options = {}) const;

  /// Two are equal if their messages came over the same connection.
  friend bool operator==(const ReplyEndpoint&, const ReplyEndpoint&) = default;

 private:
  friend detail::Access;
  std::shared_ptr<detail::ReplyState> state_;
};

/// An incoming active message. The object and the bytes of `header()` and `payload()` are valid
/// only until the handler returns; see `keep`.
class FARPOINT_API ActiveMessage {
 public:
  ActiveMessage(const ActiveMessage&) = delete;
  ActiveMessage& operator=(const ActiveMessage&) = delete;
  ~ActiveMessage();

  std::span<const std::byte> header() const { return header_; }
  /// The payload is empty for a rendezvous message; use `recv`.
  std::span<const std::byte> payload() const { return payload_; }
  std::size_t size() const { return size_; }
  bool rendezvous() const { return descriptor_ != nullptr; }

  /// Starts receiving the payload of a rendezvous message, which is otherwise discarded. It can be
  /// called only once. `buffer` must stay valid until the Request completes.
  Request<std::size_t> recv(const Buffer& buffer);
  /// Answers a message that was sent with `allow_reply`. `header` and `payload` must stay valid
  /// until the Request completes, so they cannot point into this message.
  Request<> reply(unsigned id, std::span<const std::byte> header, const ConstBuffer& payload = {},
                  ActiveOptions options = {});
  /// Returns a handle for answering later. It throws `invalid_argument` if the message was sent
  /// without `allow_reply`, or is a kept one.
  ReplyEndpoint reply_endpoint() const;
  /// Returns a message that outlives the handler. It holds a copy of the header and of an eager
  /// payload, and only the original has `reply` and `reply_endpoint`. The sender of a rendezvous
  /// message waits until the returned message is received or destroyed.
  std::unique_ptr<ActiveMessage> keep();

 private:
  friend detail::Access;
  ActiveMessage() = default;
  std::span<const std::byte> header_;
  std::span<const std::byte> payload_;
  std::size_t size_ = 0;
  void* descriptor_ = nullptr;
  bool taken_ = false;
  ucp_ep* sender_ = nullptr;
  detail::WorkerState* worker_ = nullptr;
  bool kept_ = false;     // `keep` gave the descriptor to a copy.
  bool is_copy_ = false;  // Only such a copy holds its worker, and has `bytes_`.
  std::vector<std::byte> bytes_;
};

/// A handler runs inside UCX: from `progress`, or from the send itself when a worker sends to
/// itself. It may post and close, but not wait.
using ActiveHandler = std::function<void(ActiveMessage&)>;

/// A UCP worker. When it is destroyed, its pending operations complete with `cancelled`.
class FARPOINT_API Worker {
 public:
  Worker() = default;
  explicit Worker(const Context& context, const WorkerOptions& options = {});
  explicit operator bool() const { return state_ != nullptr; }

  /// Returns the address from which a peer constructs its Endpoint to this worker.
  std::vector<std::byte> address() const;
  Context context() const;
  ThreadMode thread_mode() const;
  void* user_data() const;
  std::size_t max_active_header() const;
  ucp_worker* native() const;

  /// Advances operations and runs callbacks. Returns 0 if there was nothing to do.
  unsigned progress() const noexcept;
  /// Completes when the earlier puts and atomics of all endpoints have completed at their targets.
  Request<> flush() const;
  Status flush(Completion& completion) const noexcept;
  /// Orders each endpoint's earlier puts and atomics before its later ones. From UCX 1.19 it may
  /// block like a flush, unless FENCE_MODE is `weak`.
  void fence() const;

  /// Prepares for sleeping on `event_fd`; call it after `progress` has returned 0. It returns false
  /// if there is more to progress, or if `signal` was called. If it returns true, and one more
  /// `progress` returns 0, it is safe to sleep. Only one thread at a time may sleep on a worker.
  bool arm() const;
  /// Returns the descriptor for the caller's poll or epoll. The worker owns it.
  int event_fd() const;
  /// Arms, progresses, and sleeps until an event, a `signal` or a Unix signal. Returns false if the
  /// timeout expired.
  bool wait(Duration timeout = Duration::max()) const;
  /// Wakes the thread that sleeps on this worker, or else the next one that does. Any thread may
  /// call it, in every thread mode and without a lock.
  void signal() const;

  /// Receives the first message whose tag equals `tag` in the bits of `mask`. The caller must keep
  /// `buffer` valid until the Request completes, which it does when the data is there. A message
  /// that is longer than the buffer gives `truncated`.
  Request<TagInfo> recv(const Buffer& buffer, Tag tag, Tag mask = exact_tag) const;
  /// Looks for a match among the messages that have arrived. It does not progress the worker.
  std::optional<TagInfo> probe(Tag tag, Tag mask = exact_tag) const;
  /// Like `probe`, but also reserves the message, so that no other receive matches it.
  std::optional<TagMessage> claim(Tag tag, Tag mask = exact_tag) const;

  /// Sets the handler for an active message id, from 0 to 65535. An empty handler removes it.
  void on_active_message(unsigned id, ActiveHandler handler) const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::WorkerState> state_;
};

}  // namespace farpoint::ucp
