// Tagged messages and streams.

#include "ucp/compat/peer_death.hpp"
#include "ucp/compat/workarounds.hpp"
#include "ucp/post.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

/// Starts a send or receive. `call(endpoint, data, count, param, operation)` makes the UCP call.
template <class T, class Call>
Request<T> transfer(const char* what, const std::shared_ptr<EndpointState>& state,
                    bool Features::*feature, auto buffer, Call call) {
  return as_request<T>(what, state, [&](EndpointState& endpoint, const Waiter& waiter) {
    const Lock lock(*endpoint.worker);
    if (!check_usable(endpoint, feature, waiter).ok()) return;
    if (std::is_void_v<T> && !check_protocols(endpoint, waiter).ok()) return;
    if (!check_memory(*endpoint.worker, buffer, waiter).ok()) return;
    post(*endpoint.worker, {.endpoint = &endpoint, .memory = memory_of(buffer)}, waiter,
         [&](ucp_request_param_t& param, Operation& operation) {
           describe(param, buffer);
           return call(endpoint.native, Access::data(buffer), Access::count(buffer), param,
                       operation);
         });
  });
}

/// Starts a tag receive. `call(worker, data, count, param)` makes the UCP call.
template <class Call>
Request<TagInfo> receive_tag(const std::shared_ptr<WorkerState>& state, Buffer buffer, Call call) {
  return as_request<TagInfo>(
      "a tag receive", state, [&](WorkerState& worker, const Waiter& waiter) {
        const Lock lock(worker);
        if (!check_usable(worker, &Features::tag, waiter).ok()) return;
        if (!check_memory(worker, buffer, waiter).ok()) return;
        std::optional<compat::ProgressGuard> guard;  // The receive may match a partial message.
        if (!worker.partial_messages.empty()) guard.emplace(&worker.partial_messages);
        post(worker, {.memory = memory_of(buffer)}, waiter,
             [&](ucp_request_param_t& param, Operation&) {
               describe(param, buffer);
               compat::always_report_tag(param);
               param.cb.recv = on_tag;
               return call(worker.native, Access::data(buffer), Access::count(buffer), param);
             });
      });
}

ucp_tag_message_h probe_tag(const std::shared_ptr<WorkerState>& state, Tag tag, Tag mask,
                            int remove, ucp_tag_recv_info_t& info) {
  const WorkerState& worker = require(state, "Worker");
  if (!worker.features.tag) {
    throw make_error(errc::unsupported, "cannot probe for a tag: {}", feature_off);
  }
  const Lock lock(worker);
  return ucp_tag_probe_nb(worker.native, tag, mask, remove, &info);
}

/// Returns the parameters for contiguous host memory that names no Memory, and otherwise null.
[[gnu::always_inline]] inline const ucp_request_param_t* plain_param_for(const auto& buffer) {
  if (Access::is_iov(buffer) || Access::memory(buffer) != nullptr) return nullptr;
  return detail::plain_param(Access::type(buffer));
}

[[gnu::noinline, gnu::flatten]] Request<> send_in_general(
    const std::shared_ptr<EndpointState>& state, const ConstBuffer& buffer, Tag tag) {
  return transfer<void>(
      "a tag send", state, &Features::tag, buffer,
      [&](ucp_ep_h endpoint, void* data, std::size_t count, auto& param, Operation&) {
        return ucp_tag_send_nbx(endpoint, data, count, tag, &param);
      });
}

[[gnu::noinline, gnu::flatten]] Request<TagInfo> recv_in_general(
    const std::shared_ptr<WorkerState>& state, const Buffer& buffer, Tag tag, Tag mask) {
  return receive_tag(state, buffer,
                     [&](ucp_worker_h worker, void* data, std::size_t count, auto& param) {
                       return ucp_tag_recv_nbx(worker, data, count, tag, mask, &param);
                     });
}

}  // namespace

[[gnu::flatten]] Request<> Endpoint::send(const ConstBuffer& buffer, Tag tag) const {
  const ucp_request_param_t* const param = plain_param_for(buffer);
  if (param == nullptr || !state_ || !state_->is_plain() || !state_->plain_tags) [[unlikely]]
    return send_in_general(state_, buffer, tag);
  return as_request<void>("a tag send", state_.get(), [&](EndpointState& endpoint, Waiter waiter) {
    void* const request = endpoint.worker->mark.around([&] {
      return ucp_tag_send_nbx(endpoint.native, Access::data(buffer), Access::count(buffer), tag,
                              param);
    });
    if (request == nullptr) [[likely]] {
      waiter.end_now({});
    } else {
      adopt(request, {.endpoint = &endpoint}, waiter.request, nullptr);
    }
  });
}

Request<> Endpoint::send_sync(const ConstBuffer& buffer, Tag tag) const {
  return transfer<void>(
      "a synchronous tag send", state_, &Features::tag, buffer,
      [&](ucp_ep_h endpoint, void* data, std::size_t count, auto& param, Operation&) {
        return ucp_tag_send_sync_nbx(endpoint, data, count, tag, &param);
      });
}

[[gnu::flatten]] Request<TagInfo> Worker::recv(const Buffer& buffer, Tag tag, Tag mask) const {
  const ucp_request_param_t* const plain = plain_param_for(buffer);
  if (plain == nullptr || !state_ || !state_->is_plain() || !state_->features.tag ||
      !state_->partial_messages.empty()) [[unlikely]]
    return recv_in_general(state_, buffer, tag, mask);
  return as_request<TagInfo>(
      "a tag receive", state_.get(), [&](WorkerState& worker, Waiter waiter) {
        post(worker, {}, waiter, [&](ucp_request_param_t& param, Operation&) {
          param.op_attr_mask |= plain->op_attr_mask;
          param.memory_type = UCS_MEMORY_TYPE_HOST;
          compat::always_report_tag(param);
          param.cb.recv = on_tag;
          return worker.mark.around([&] {
            return ucp_tag_recv_nbx(worker.native, Access::data(buffer), Access::count(buffer), tag,
                                    mask, &param);
          });
        });
      });
}

std::optional<TagInfo> Worker::probe(Tag tag, Tag mask) const {
  ucp_tag_recv_info_t info{};
  if (probe_tag(state_, tag, mask, 0, info) == nullptr) return std::nullopt;
  return TagInfo{.tag = info.sender_tag, .size = info.length};
}

std::optional<TagMessage> Worker::claim(Tag tag, Tag mask) const {
  ucp_tag_recv_info_t info{};
  TagMessage message;
  message.message_ = probe_tag(state_, tag, mask, 1, info);
  if (message.message_ == nullptr) return std::nullopt;
  message.worker_ = state_;
  message.info_ = {.tag = info.sender_tag, .size = info.length};
  return message;
}

TagMessage& TagMessage::operator=(TagMessage&& other) noexcept {
  std::swap(worker_, other.worker_);
  std::swap(message_, other.message_);
  std::swap(info_, other.info_);
  return *this;
}

// The only way to discard a claimed message in UCX is to receive it into an empty buffer.
TagMessage::~TagMessage() {
  if (worker_) recv({});
}

Request<TagInfo> TagMessage::recv(const Buffer& buffer) {
  bool taken = false;
  auto request = receive_tag(worker_, buffer,
                             [&](ucp_worker_h worker, void* data, std::size_t count, auto& param) {
                               taken = true;
                               return ucp_tag_msg_recv_nbx(worker, data, count, message_, &param);
                             });
  if (taken) worker_.reset();
  return request;
}

[[gnu::flatten]] Request<> Endpoint::send_stream(const ConstBuffer& buffer) const {
  return transfer<void>(
      "a stream send", state_, &Features::stream, buffer,
      [&](ucp_ep_h endpoint, void* data, std::size_t count, auto& param, Operation&) {
        return ucp_stream_send_nbx(endpoint, data, count, &param);
      });
}

Request<std::size_t> Endpoint::recv_stream(const Buffer& buffer, Fill fill) const {
  return transfer<std::size_t>(
      "a stream receive", state_, &Features::stream, buffer,
      [&](ucp_ep_h endpoint, void* data, std::size_t count, auto& param, Operation& operation) {
        param.cb.recv_stream = on_bytes;
        set_flags(param, fill == Fill::all ? UCP_STREAM_RECV_FLAG_WAITALL : 0);
        return ucp_stream_recv_nbx(endpoint, data, count, &operation.outcome.value, &param);
      });
}

std::optional<StreamData> Endpoint::recv_stream_data() const {
  constexpr const char* what = "cannot receive stream data";
  const EndpointState& endpoint = require(state_, "Endpoint");
  WorkerState& worker = *endpoint.worker;
  if (!worker.features.stream) throw make_error(errc::unsupported, "{}: {}", what, feature_off);
  const Lock lock(worker);
  if (!endpoint.status.ok()) throw endpoint_error(what, endpoint.status);
  std::size_t size = 0;
  void* const first = ucp_stream_recv_data_nb(endpoint.native, &size);
  if (first == nullptr) return std::nullopt;
  if (UCS_PTR_IS_ERR(first)) throw detail::ucx_error(UCS_PTR_RAW_STATUS(first), what);
  StreamData data;
  data.worker_ = &worker;
  data.bytes_ = {static_cast<const std::byte*>(first), size};
  ++worker.holds;
  ++worker.receives;
  return data;
}

StreamData::~StreamData() {
  if (worker_ == nullptr || worker_->inherited()) return;
  {
    const Lock lock(*worker_);
    compat::release_stream_data(worker_->native, bytes_.data());
  }
  let_go(*worker_, *worker_);
}

}  // namespace farpoint::ucp
