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

/// Who may use a worker and its endpoints, keys, listeners and requests. Dropping one is a use.
enum class ThreadMode {
  single,      ///< The thread that made it.
  serialized,  ///< One thread at a time, under the caller's lock.
  multi,       ///< Any thread at any time.
};

/// What wakes a sleeping worker. With none chosen, everything does.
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
  /// Where UCX places the worker's resources, and where its progress thread runs.
  std::vector<unsigned> cpus{};
  WakeEvents events{};
  void* user_data = nullptr;
  /// Starts a thread that progresses the worker and, given the `wakeup` feature, sleeps when it is
  /// idle. It implies `ThreadMode::multi`, and takes over `arm` and `wait`.
  bool progress_thread = false;
  std::string name{};
  /// What its endpoints tell a listener, if they are asked to.
  std::uint64_t client_id = 0;
};

/// A message that `Worker::claim` took out of matching. If dropped, it is discarded.
class FARPOINT_API TagMessage {
 public:
  TagMessage(TagMessage&& other) noexcept = default;
  TagMessage& operator=(TagMessage&& other) noexcept;
  ~TagMessage();

  TagInfo info() const { return info_; }
  /// Once only.
  Request<TagInfo> recv(const Buffer& buffer);

 private:
  friend class Worker;
  TagMessage() = default;
  std::shared_ptr<detail::WorkerState> worker_;
  ucp_recv_desc* message_ = nullptr;
  TagInfo info_;
};

/// Valid, with its spans, until the handler returns.
class FARPOINT_API ActiveMessage {
 public:
  ActiveMessage(const ActiveMessage&) = delete;
  ActiveMessage& operator=(const ActiveMessage&) = delete;
  ~ActiveMessage();

  std::span<const std::byte> header() const { return header_; }
  /// Empty for a rendezvous.
  std::span<const std::byte> payload() const { return payload_; }
  std::size_t size() const { return size_; }
  bool rendezvous() const { return descriptor_ != nullptr; }

  /// Starts fetching the payload of a rendezvous, which is otherwise discarded. Once only.
  Request<std::size_t> recv(const Buffer& buffer);
  /// Answers a message that was sent with `allow_reply`.
  Request<> reply(unsigned id, std::span<const std::byte> header, const ConstBuffer& payload = {},
                  ActiveOptions options = {});
  /// A message that outlives the handler and cannot be replied to. It copies the header and an
  /// eager payload, and takes over a rendezvous, whose sender waits until it is received or
  /// dropped.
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
  bool kept_ = false;                            // Its descriptor has gone to a copy.
  std::shared_ptr<detail::WorkerState> keeper_;  // Only in that copy, as are its own bytes.
  std::vector<std::byte> bytes_;
};

/// Runs inside UCX: from `progress`, or from the send itself when a worker sends to itself. It may
/// post and close, but not wait.
using ActiveHandler = std::function<void(ActiveMessage&)>;

/// When it ends, whatever is still pending on it ends with `cancelled`.
class FARPOINT_API Worker {
 public:
  Worker() = default;
  explicit Worker(const Context& context, const WorkerOptions& options = {});
  explicit operator bool() const { return state_ != nullptr; }

  /// For a peer's Endpoint.
  std::vector<std::byte> address() const;
  Context context() const;
  ThreadMode thread_mode() const;
  void* user_data() const;
  std::size_t max_active_header() const;
  ucp_worker* native() const;

  /// Moves operations on and runs callbacks. Gives 0 if there was nothing to do.
  unsigned progress() const noexcept;
  /// Done when the earlier puts and atomics of all endpoints are complete at their targets.
  Request<> flush() const;
  Status flush(Completion& completion) const noexcept;
  /// Orders each endpoint's earlier puts and atomics before its later ones. From UCX 1.19 it may
  /// block like a flush, unless FENCE_MODE is `weak`.
  void fence() const;

  /// Call after `progress` gave 0. False means that there is more to progress, or a signal. After
  /// true, and one more `progress` that gives 0, it is safe to sleep on `event_fd`. One thread at a
  /// time may sleep on a worker.
  bool arm() const;
  /// For the caller's poll or epoll. The worker owns it.
  int event_fd() const;
  /// Arms, progresses, and sleeps until an event, a `signal` or a Unix signal. False if the time
  /// ran out.
  bool wait(Duration timeout = Duration::max()) const;
  /// Wakes the sleeper, or the next one. From any thread, in every thread mode, with no lock.
  void signal() const;

  /// Takes the first message whose tag equals `tag` in the bits of `mask`. A longer message than
  /// the buffer gives `truncated`.
  Request<TagInfo> recv(const Buffer& buffer, Tag tag, Tag mask = exact_tag) const;
  /// Looks at the messages that have arrived, without progressing.
  std::optional<TagInfo> probe(Tag tag, Tag mask = exact_tag) const;
  /// A probe that also reserves the message.
  std::optional<TagMessage> claim(Tag tag, Tag mask = exact_tag) const;

  /// Sets the handler of the active messages with this id, at most 65535. An empty one removes it.
  void on_active_message(unsigned id, ActiveHandler handler) const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::WorkerState> state_;
};

}  // namespace farpoint::ucp
