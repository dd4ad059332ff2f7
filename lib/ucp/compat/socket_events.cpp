#include "ucp/compat/socket_events.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/log.hpp"
#include "ucp/compat/async_thread.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/compat/peer_death.hpp"
#include "ucp/own_calls.hpp"

namespace farpoint::ucp::compat {
namespace {

struct WatchedSocket {
  std::uint32_t serial = 0;
  ucs_async_event_cb_t handler = nullptr;
  ucs_event_set_types_t wanted = 0;
  AsyncLock lock{};         // That of its worker.
  Registration listener{};  // The socket that accepted it, until its client is answered.
  bool closing = false;     // It listens, for a listener that is being closed.
};

// A queued event has the descriptor in its upper half and the events in its lowest byte. The bits
// between are free for the serial.
constexpr unsigned serial_shift = 8;
constexpr std::uint32_t max_serial = 0xff'ffff;
static_assert(sizeof(ucs_event_set_types_t) == 1);

std::uint32_t last_socket_serial = 0;
thread_local Registration last_registered;

/// The call of a socket's handler that is running on this thread.
struct HandlerCall {
  Registration socket{};
  std::function<void()> afterwards{};
};

thread_local HandlerCall* running_call = nullptr;

// The table is never destroyed, because a static worker may be destroyed during exit.
auto& watched_sockets() {
  static auto& sockets = *new std::unordered_map<int, WatchedSocket>;
  return sockets;
}

std::optional<WatchedSocket> find_watched(int fd) {
  const std::scoped_lock lock(detail::tables_mutex());
  const auto found = watched_sockets().find(fd);
  return found == watched_sockets().end() ? std::nullopt : std::optional(found->second);
}

std::optional<WatchedSocket> find_watched(Registration socket) {
  const std::optional<WatchedSocket> found = find_watched(socket.fd);
  return found && found->serial == socket.serial ? found : std::nullopt;
}

// Handling an event

bool has_lost_its_listener(const WatchedSocket& socket) {
  if (socket.listener.serial == 0) return false;
  const std::optional<WatchedSocket> listener = find_watched(socket.listener);
  return !listener || listener->closing;
}

ucs_event_set_types_t current_events(int fd, ucs_event_set_types_t wanted) {
  pollfd socket{.fd = fd, .events = POLLIN | POLLOUT, .revents = 0};
  poll(&socket, 1, 0);
  const auto bit = [&](int event, int value) { return (socket.revents & event) != 0 ? value : 0; };
  return bit(POLLERR, UCS_EVENT_SET_EVERR) |
         (wanted & (bit(POLLIN, UCS_EVENT_SET_EVREAD) | bit(POLLOUT, UCS_EVENT_SET_EVWRITE)));
}

// UCX calls this with the worker locked. The events may have become outdated while it waited for
// that lock, so the socket is asked again.
void handle_socket_event(int fd, ucs_event_set_types_t /*events*/, void* argument) {
  const std::optional<WatchedSocket> socket = find_watched(fd);
  if (!socket) return;
  // After an error, UCX closes a client's socket without looking at its listener.
  const ucs_event_set_types_t events = has_lost_its_listener(*socket)
                                           ? ucs_event_set_types_t{UCS_EVENT_SET_EVERR}
                                           : current_events(fd, socket->wanted);
  if (events == 0) return;
  HandlerCall call{.socket = {fd, socket->serial}};
  HandlerCall* const outer = std::exchange(running_call, &call);
  socket->handler(fd, events, argument);
  running_call = outer;
  if (call.afterwards) call.afterwards();
}

// Following the registrations

// A socket is written to first by a client, and by a server when it answers one.
void set_wanted(WatchedSocket& socket, ucs_event_set_types_t events) {
  socket.wanted = events;
  if ((events & UCS_EVENT_SET_EVWRITE) != 0) socket.listener = {};
}

void forget_socket(int fd) {
  const std::scoped_lock lock(detail::tables_mutex());
  watched_sockets().erase(fd);
}

ucs_status_t register_socket(ucs_async_mode_t mode, int fd, ucs_event_set_types_t events,
                             ucs_async_event_cb_t handler, void* argument,
                             ucs_async_context_t* async) {
  if (async == nullptr || !detail::in_own_call())
    return ucs_async_set_event_handler(mode, fd, events, handler, argument, async);
  // A listening socket's handler is the only one that registers another.
  const bool accepted = running_call != nullptr;
  {
    const std::scoped_lock lock(detail::tables_mutex());
    last_socket_serial = last_socket_serial % max_serial + 1;
    last_registered = {fd, last_socket_serial};
    WatchedSocket& socket =
        watched_sockets()[fd] = {.serial = last_socket_serial,
                                 .handler = handler,
                                 .lock = {mode, async},
                                 .listener = accepted ? running_call->socket : Registration()};
    set_wanted(socket, events);
  }
  const ucs_status_t status =
      ucs_async_set_event_handler(mode, fd, events, handle_socket_event, argument, async);
  if (status == UCS_OK) return status;
  forget_socket(fd);
  if (!accepted) return status;
  // UCX would close the descriptor twice, and keep its freed endpoint in a list.
  log::warn(
      "a listener turned a client away, because UCX cannot watch its socket ({}); an old UCX "
      "watches at most UCX_ASYNC_MAX_EVENTS for each worker",
      ucs_status_string(status));
  running_call->afterwards = [=] { handler(fd, UCS_EVENT_SET_EVERR, argument); };
  return UCS_OK;
}

ucs_status_t modify_socket(int fd, ucs_event_set_types_t events) {
  {
    const std::scoped_lock lock(detail::tables_mutex());
    const auto found = watched_sockets().find(fd);
    if (found != watched_sockets().end()) set_wanted(found->second, events);
  }
  return ucs_async_modify_handler(fd, events);
}

ucs_status_t unregister_socket(int fd, int synchronous) {
  const ucs_status_t status = ucs_async_remove_handler(fd, synchronous);
  forget_socket(fd);
  return status;
}

// Queued events. Dropping one loses nothing, because UCX's thread gets it again while it holds.

ucs_status_t (*ucx_push_event)(void* queue, std::uint64_t event) = nullptr;
ucs_status_t (*ucx_pull_event)(void* queue, std::uint64_t* event) = nullptr;

// It is set during a replay, and then has the worker's lock once that has been taken.
thread_local std::optional<AsyncLock>* replay_lock = nullptr;

int descriptor_of(std::uint64_t event) { return static_cast<int>(event >> 32U); }

ucs_status_t push_event(void* queue, std::uint64_t event) {
  const std::optional<WatchedSocket> socket = find_watched(descriptor_of(event));
  if (!socket) return ucx_push_event(queue, event);
  // 1.13 aborts if the queue is full, which the events of closed sockets can make it.
  ucx_push_event(queue, event | std::uint64_t{socket->serial} << serial_shift);
  return UCS_OK;
}

/// Whether the socket is still registered. If so, its worker stays locked for the rest of the
/// replay, which keeps it so.
bool hold_for_replay(Registration registration) {
  const std::optional<WatchedSocket> socket = find_watched(registration);
  if (!socket || replay_lock == nullptr) return false;
  if (*replay_lock) return true;
  if (!socket->lock.try_lock()) return false;
  *replay_lock = socket->lock;
  return find_watched(registration).has_value();
}

ucs_status_t pull_event(void* queue, std::uint64_t* event) {
  for (;;) {
    const ucs_status_t status = ucx_pull_event(queue, event);
    if (status != UCS_OK) return status;
    const std::uint32_t serial = (*event >> serial_shift) & max_serial;
    *event &= ~(std::uint64_t{max_serial} << serial_shift);
    if (serial == 0 || hold_for_replay({descriptor_of(*event), serial})) return UCS_OK;
  }
}

void replay_events(ucs_async_context_t* async) {
  std::optional<AsyncLock> lock;
  auto* const outer = std::exchange(replay_lock, &lock);
  __ucs_async_poll_missed(async);
  replay_lock = outer;
  if (lock) lock->unlock();
}

// The order matters: a replacement comes after those that it relies on.
bool redirect_event_calls() {
  return AsyncLock::available() && find_symbol("ucs_mpmc_queue_push", ucx_push_event) &&
         find_symbol("ucs_mpmc_queue_pull", ucx_pull_event) &&
         redirect_import("libucp.so", "__ucs_async_poll_missed", replay_events) &&
         redirect_import("libucs.so", "ucs_mpmc_queue_pull", pull_event) &&
         redirect_import("libucs.so", "ucs_mpmc_queue_push", push_event) &&
         redirect_import("libuct.so", "ucs_async_remove_handler", unregister_socket) &&
         redirect_import("libuct.so", "ucs_async_modify_handler", modify_socket) &&
         redirect_import("libuct.so", "ucs_async_set_event_handler", register_socket);
}

}  // namespace

bool follow_socket_events() {
  static const bool redirected = redirect_event_calls();
  return redirected;
}

ucs_status_t NativeListener::open(ucp_worker_h worker, const ucp_listener_params_t& params) {
  follow_socket_events();  // UCX listens on a socket even for a context without tcp.
  last_registered = {};
  const ucs_status_t status = ucp_listener_create(worker, &params, &native_);
  socket_ = last_registered;
  return status;
}

void NativeListener::reject(ucp_conn_request_h request) const {
  const ProgressGuard unguarded(nullptr);  // UCX aborts if a rejection fails only later.
  ucp_listener_reject(native_, request);
}

// UCX's call first waits for a handler that is running, and then rejects what that has queued.
void NativeListener::close() {
  if (find_watched(socket_)) {
    const std::scoped_lock lock(detail::tables_mutex());
    watched_sockets().at(socket_.fd).closing = true;
  }
  const ProgressGuard unguarded(nullptr);
  ucp_listener_destroy(std::exchange(native_, nullptr));
  // This gives each remaining client's socket an event, even if the client never sends.
  const std::scoped_lock lock(detail::tables_mutex());
  for (const auto& [fd, socket] : watched_sockets()) {
    if (socket_.serial != 0 && socket.listener == socket_) shutdown(fd, SHUT_RDWR);
  }
}

}  // namespace farpoint::ucp::compat
