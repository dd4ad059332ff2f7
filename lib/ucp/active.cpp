// Active messages.

#include "ucp/post.hpp"
#include "ucp/sender.hpp"

namespace farpoint::ucp {
using namespace detail;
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
  if (usable.ok()) usable = check_memory(worker, payload, waiter);
  if (!usable.ok()) return usable;
  if (message.id > max_id) return waiter.end_now(errc::invalid_argument, "ids go up to 65535");
  if (message.header.size() > worker.max_active_header) {
    return waiter.end_now(errc::too_large, "the header is longer than `max_active_header()`");
  }
  return post(worker, {.endpoint = endpoint}, waiter, [&](ucp_request_param_t& param, Operation&) {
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
  return send_on(*endpoint.worker, endpoint.native, &endpoint, message, waiter);
}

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
  return as_request<void>("a reply", worker_->self.lock(), [&](WorkerState& worker, Waiter waiter) {
    if (sender_ == nullptr) {
      waiter.end_now(errc::invalid_argument,
                     "the message is a kept one, or was sent without `allow_reply`");
    } else {
      const Lock lock(worker);
      send_on(worker, sender_, nullptr, {id, header, payload, options}, waiter);
    }
  });
}

std::unique_ptr<ActiveMessage> ActiveMessage::keep() {
  if (taken_) throw Error(errc::invalid_argument, "the payload was already received or kept");
  std::unique_ptr<ActiveMessage> copy(new ActiveMessage);
  copy->worker_owner_ = worker_->self.lock();
  if (!copy->worker_owner_) throw Error(errc::closed, "the worker has been dropped");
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
  if (!worker_owner_ || !rendezvous() || taken_ || worker_->inherited()) return;
  const Lock lock(*worker_);
  const auto release = [worker = worker_, descriptor = descriptor_] {
    const Lock again(*worker);
    if (worker->native != nullptr) ucp_am_data_release(worker->native, descriptor);
  };
  // UCX owns the descriptor until the handler has returned, so the release must wait for that.
  worker_->inside_ucx != 0 ? worker_->defer(release) : release();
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
    if (usable.ok()) usable = check_memory(worker, typed, waiter);
    if (!usable.ok()) return usable;
    taken_ = true;
    return post(worker, {}, waiter, [&](ucp_request_param_t& param, Operation& operation) {
      describe(param, typed);
      param.cb.recv_am = on_bytes;
      operation.outcome.value = size_;
      return ucp_am_recv_data_nbx(worker.native, descriptor_, Access::data(buffer),
                                  Access::count(buffer), &param);
    });
  };
  return as_request<std::size_t>("an active message's receive", worker_->self.lock(), start);
}

}  // namespace farpoint::ucp
