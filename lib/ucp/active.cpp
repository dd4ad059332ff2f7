// Active messages.

#include "ucp/compat/endpoint_ends.hpp"
#include "ucp/post.hpp"
#include "ucp/sender.hpp"

namespace farpoint::ucp {
using namespace detail;

/// All handles to one connection share this, and it has one hold on the worker.
struct detail::ReplyState {
  ReplyState(WorkerState& parent, ucp_ep_h endpoint, std::shared_ptr<compat::EndpointWatch> watcher)
      : worker(parent), native(endpoint), watch(std::move(watcher)) {
    ++worker.holds;
  }
  ReplyState(const ReplyState&) = delete;
  ReplyState& operator=(const ReplyState&) = delete;
  ~ReplyState() { let_go(worker, worker); }

  /// `native` is valid only while this is ok. The caller holds the worker's lock.
  Status status() const { return worker.inherited() ? errc::invalid_argument : watch->status; }

  WorkerState& worker;
  ucp_ep* const native;
  const std::shared_ptr<compat::EndpointWatch> watch;
};

namespace {

constexpr unsigned max_id = 0xffff;

struct OutgoingMessage {
  unsigned id;
  std::span<const std::byte> header;
  const ConstBuffer& payload;
  ActiveOptions options;
};

std::uint32_t send_flags(ActiveOptions options) {
  std::uint32_t flags = options.allow_reply ? UCP_AM_SEND_FLAG_REPLY : 0;
  if (options.protocol == Protocol::eager) flags |= UCP_AM_SEND_FLAG_EAGER;
  if (options.protocol == Protocol::rendezvous) flags |= UCP_AM_SEND_FLAG_RNDV;
  return flags;
}

/// The caller holds a CallbackLock: when a worker sends to itself, the handler runs in the call.
[[gnu::always_inline]] inline Status send_on(WorkerState& worker, ucp_ep_h native,
                                             EndpointState* endpoint,
                                             const OutgoingMessage& message, Waiter waiter) {
  ConstBuffer payload = message.payload;
  Status usable = check_usable(worker, &Features::active_messages, waiter);
  const Imported imported =
      message.options.protocol == Protocol::rendezvous ? Imported::allowed : Imported::refused;
  if (usable.ok()) usable = check_memory(worker, payload, waiter, imported);
  if (!usable.ok()) return usable;
  if (message.id > max_id) return waiter.end_now(errc::invalid_argument, "ids go up to 65535");
  if (message.header.size() > worker.max_active_header) {
    return waiter.end_now(errc::too_large, "the header is longer than `max_active_header()`");
  }
  const Dependencies needs{.endpoint = endpoint, .memory = memory_of(payload)};
  return post(worker, needs, waiter, [&](ucp_request_param_t& param, Operation&) {
    describe(param, payload);
    set_flags(param, send_flags(message.options));
    return enter_ucx(worker, [&] {
      return ucp_am_send_nbx(native, message.id, message.header.data(), message.header.size(),
                             Access::data(payload), Access::count(payload), &param);
    });
  });
}

[[gnu::always_inline]] inline Status send_to(EndpointState& endpoint,
                                             const OutgoingMessage& message, Waiter waiter) {
  const CallbackLock lock(*endpoint.worker);
  if (!endpoint.status.ok() && !endpoint.inherited()) return waiter.end_now(endpoint.status);
  if (message.options.protocol == Protocol::rendezvous) {
    if (const Status usable = check_protocols(endpoint, waiter); !usable.ok()) return usable;
  }
  return send_on(*endpoint.worker, endpoint.native, &endpoint, message, waiter);
}

/// Adds a hold on the worker of a message, unless its last one has ended while a handler runs.
bool try_hold(WorkerState& worker) {
  const Lock lock(worker);
  if (worker.holds == 0) return false;
  ++worker.holds;
  return true;
}

/// Like `as_request`, for a call on a message. `start` may run a handler that drops the worker.
template <class T, class Start>
Request<T> as_request_holding(const char* what, WorkerState& worker, Start start) {
  const bool held = try_hold(worker);
  Request<T> request = as_request<T>(what, held ? &worker : nullptr, start);
  if (held) let_go(worker, worker);
  return request;
}

constexpr const char* no_sender = "the message is a kept one, or was sent without `allow_reply`";
constexpr const char* worker_dropped = "the worker has been dropped";

std::size_t capacity(const Buffer& buffer) {
  if (!Access::is_iov(buffer)) return Access::count(buffer);
  std::size_t total = 0;
  const std::span pieces(static_cast<const iovec*>(Access::data(buffer)), Access::count(buffer));
  for (const iovec& piece : pieces) total += piece.iov_len;
  return total;
}

}  // namespace

ucs_status_t Access::deliver(void* slot, const void* header, std::size_t header_size, void* data,
                             std::size_t size, const ucp_am_recv_param_t* param) {
  const HandlerSlot& receiver = *static_cast<const HandlerSlot*>(slot);
  ++receiver.worker->receives;
  if (!receiver.handler) return UCS_OK;
  ActiveMessage message;
  message.worker_ = receiver.worker;
  message.header_ = {static_cast<const std::byte*>(header), header_size};
  message.size_ = size;
  if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
    message.descriptor_ = data;
  } else {
    message.payload_ = {static_cast<const std::byte*>(data), size};
  }
  if ((param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0) message.sender_ = param->reply_ep;
  call_user(*receiver.worker, [&] {
    try {
      receiver.handler(message);
    } catch (...) {
      report_exception("an active message handler");
    }
  });
  return message.kept_ ? UCS_INPROGRESS : UCS_OK;
}

const ucp_ep* detail::sender_of(const ActiveMessage& message) { return Access::sender(message); }

void Worker::on_active_message(unsigned id, ActiveHandler handler) const {
  WorkerState& worker = require(state_, "Worker");
  if (!worker.features.active_messages) {
    throw make_error(errc::unsupported, "cannot handle active messages: {}", feature_off);
  }
  if (id > max_id) {
    throw make_error(errc::invalid_argument, "active message ids go up to 65535, not {}", id);
  }
  // A removed handler stays registered as an empty one: UCX does not check for a missing callback
  // on every path.
  auto slot = std::make_shared<HandlerSlot>(HandlerSlot{&worker, std::move(handler)});
  ucp_am_handler_param_t param{};
  param.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                     UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  param.id = id;
  param.flags = UCP_AM_FLAG_WHOLE_MSG;
  param.cb = Access::deliver;
  param.arg = slot.get();

  const Lock lock(worker);
  LogCapture log(LogCapture::hide_warnings);
  const ucs_status_t status = ucp_worker_set_am_recv_handler(worker.native, &param);
  if (status != UCS_OK) throw detail::ucx_error(status, "cannot set a handler", log.text);
  slot.swap(worker.handlers[id]);
  // The old handler may be the one that is running now, so it is destroyed later.
  if (slot && worker.inside_ucx != 0) worker.defer([retired = std::move(slot)] {});
}

Request<> Endpoint::send_active(unsigned id, std::span<const std::byte> header,
                                const ConstBuffer& payload, ActiveOptions options) const {
  // `state_` is copied because the send can run a handler that drops this handle.
  return as_request<void>("an active message", std::shared_ptr(state_),
                          [&](EndpointState& endpoint, Waiter waiter) {
                            send_to(endpoint, {id, header, payload, options}, waiter);
                          });
}

Status Endpoint::send_active(unsigned id, std::span<const std::byte> header,
                             const ConstBuffer& payload, ActiveOptions options,
                             Completion& completion) const noexcept {
  if (!state_) return errc::closed;
  return send_to(*state_, {id, header, payload, options}, {.completion = &completion});
}

Request<> ActiveMessage::reply(unsigned id, std::span<const std::byte> header,
                               const ConstBuffer& payload, ActiveOptions options) {
  return as_request_holding<void>("a reply", *worker_, [&](WorkerState& worker, Waiter waiter) {
    if (sender_ == nullptr) {
      waiter.end_now(errc::invalid_argument, no_sender);
    } else {
      const Lock lock(worker);
      send_on(worker, sender_, nullptr, {id, header, payload, options}, waiter);
    }
  });
}

ReplyEndpoint ActiveMessage::reply_endpoint() const {
  if (sender_ == nullptr) throw make_error(errc::invalid_argument, "cannot reply: {}", no_sender);
  // A message has a sender only in its handler, which runs under the worker's lock.
  if (worker_->holds == 0) throw Error(errc::closed, worker_dropped);
  const auto watch = compat::watch_endpoint(sender_);
  ReplyEndpoint handle;
  auto& state = Access::state(handle);
  state = watch->handles.lock();
  if (!state) watch->handles = state = std::make_shared<ReplyState>(*worker_, sender_, watch);
  return handle;
}

Status ReplyEndpoint::status() const noexcept {
  if (!state_) return errc::closed;
  const Lock lock(state_->worker);
  return state_->status();
}

Request<> ReplyEndpoint::send(const ConstBuffer& buffer, Tag tag) const {
  return as_request<void>("a tag send", state_, [&](ReplyState& endpoint, Waiter waiter) {
    WorkerState& worker = endpoint.worker;
    const Lock lock(worker);
    ConstBuffer typed = buffer;
    Status usable = check_usable(worker, &Features::tag, waiter);
    if (usable.ok() && !endpoint.status().ok()) usable = waiter.end_now(endpoint.status());
    if (!usable.ok() || !check_memory(worker, typed, waiter).ok()) return;
    post(worker, {.memory = memory_of(typed)}, waiter, [&](ucp_request_param_t& param, Operation&) {
      describe(param, typed);
      return ucp_tag_send_nbx(endpoint.native, Access::data(typed), Access::count(typed), tag,
                              &param);
    });
  });
}

Request<> ReplyEndpoint::send_active(unsigned id, std::span<const std::byte> header,
                                     const ConstBuffer& payload, ActiveOptions options) const {
  // `state_` is copied because the send can run a handler that drops this handle.
  return as_request<
      void>("a reply", std::shared_ptr(state_), [&](ReplyState& endpoint, Waiter waiter) {
    if (!check_not_inherited(endpoint.worker, waiter).ok()) return;
    const CallbackLock lock(endpoint.worker);
    if (const Status status = endpoint.status(); !status.ok()) {
      waiter.end_now(status);
    } else {
      send_on(endpoint.worker, endpoint.native, nullptr, {id, header, payload, options}, waiter);
    }
  });
}

std::unique_ptr<ActiveMessage> ActiveMessage::keep() {
  if (taken_) throw Error(errc::invalid_argument, "the payload was already received or kept");
  std::unique_ptr<ActiveMessage> copy(new ActiveMessage);
  if (!try_hold(*worker_)) throw Error(errc::closed, worker_dropped);
  copy->is_copy_ = true;
  copy->worker_ = worker_;
  copy->bytes_.assign(header_.begin(), header_.end());
  copy->bytes_.insert(copy->bytes_.end(), payload_.begin(), payload_.end());
  copy->header_ = std::span(copy->bytes_).first(header_.size());
  copy->payload_ = std::span(copy->bytes_).last(payload_.size());
  copy->size_ = size_;
  copy->descriptor_ = descriptor_;
  taken_ = kept_ = rendezvous();
  return copy;
}

ActiveMessage::~ActiveMessage() {
  if (!is_copy_ || worker_->inherited()) return;
  if (rendezvous() && !taken_) {
    const Lock lock(*worker_);
    const auto release = [worker = worker_, descriptor = descriptor_] {
      const Lock again(*worker);
      if (worker->native != nullptr) ucp_am_data_release(worker->native, descriptor);
    };
    // UCX owns the descriptor until the handler has returned, so the release must wait for that.
    worker_->inside_ucx != 0 ? worker_->defer(release) : release();
  }
  let_go(*worker_, *worker_);
}

Request<std::size_t> ActiveMessage::recv(const Buffer& buffer) {
  const auto start = [&](WorkerState& worker, Waiter waiter) {
    const Lock lock(worker);
    if (!rendezvous()) {
      return waiter.end_now(errc::invalid_argument, "an eager message is already in `payload()`");
    }
    if (taken_) return waiter.end_now(errc::invalid_argument, "the payload was already received");
    // UCX would write past the end of a short buffer.
    if (capacity(buffer) < size_) return waiter.end_now(errc::truncated);
    Buffer typed = buffer;
    Status usable = check_usable(worker, &Features::active_messages, waiter);
    if (usable.ok()) usable = check_memory(worker, typed, waiter, Imported::allowed);
    if (!usable.ok()) return usable;
    taken_ = true;
    const Dependencies needs{.memory = memory_of(typed)};
    return post(worker, needs, waiter, [&](ucp_request_param_t& param, Operation& operation) {
      describe(param, typed);
      param.cb.recv_am = on_bytes;
      operation.outcome.value = size_;
      return ucp_am_recv_data_nbx(worker.native, descriptor_, Access::data(buffer),
                                  Access::count(buffer), &param);
    });
  };
  return as_request_holding<std::size_t>("an active message's receive", *worker_, start);
}

}  // namespace farpoint::ucp
