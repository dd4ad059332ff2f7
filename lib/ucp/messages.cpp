// Tagged messages and streams.

#include "ucp/post.hpp"

namespace farpoint::ucp {
namespace {

using detail::Access;
using detail::EndpointState;
using detail::Lock;
using detail::Operation;
using detail::Sink;
using detail::WorkerState;

/// `call(endpoint, param, operation)` is the UCP call, with `param` ready for `buffer`.
template <class T, class Byte, class Call>
Request<T> transfer(const char* what, const std::shared_ptr<EndpointState>& state,
                    bool Features::*feature, const BasicBuffer<Byte>& buffer, Call call) {
  return as_request<T>(what, state, [&](EndpointState& endpoint, Sink sink) {
    const Lock lock(*endpoint.worker);
    if (!admit(endpoint, feature, Access::type(buffer), sink).ok()) return;
    post(*endpoint.worker, {.endpoint = &endpoint}, sink,
         [&](ucp_request_param_t& param, Operation& operation) {
           detail::describe(param, buffer);
           return call(endpoint.native, param, operation);
         });
  });
}

void expect_tag(ucp_request_param_t& param, const Buffer& buffer) {
  detail::describe(param, buffer);
  // Without this, UCX 1.13 does not tell the tag and size of a message that was already there.
  param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
  param.cb.recv = detail::on_tag;
}

ucp_tag_message_h look_for(const std::shared_ptr<WorkerState>& state, Tag tag, Tag mask, int remove,
                           ucp_tag_recv_info_t& info) {
  const WorkerState& worker = require(state, "Worker");
  if (!worker.features.tag) {
    throw make_error(errc::unsupported, "cannot probe for a tag: {}", detail::feature_off);
  }
  const Lock lock(worker);
  return ucp_tag_probe_nb(worker.native, tag, mask, remove, &info);
}

}  // namespace

[[gnu::flatten]] Request<> Endpoint::send(const ConstBuffer& buffer, Tag tag) const {
  return transfer<void>("a tag send", state_, &Features::tag, buffer,
                        [&](ucp_ep_h endpoint, ucp_request_param_t& param, Operation&) {
                          return ucp_tag_send_nbx(endpoint, Access::data(buffer),
                                                  Access::count(buffer), tag, &param);
                        });
}

Request<> Endpoint::send_sync(const ConstBuffer& buffer, Tag tag) const {
  return transfer<void>("a synchronous tag send", state_, &Features::tag, buffer,
                        [&](ucp_ep_h endpoint, ucp_request_param_t& param, Operation&) {
                          return ucp_tag_send_sync_nbx(endpoint, Access::data(buffer),
                                                       Access::count(buffer), tag, &param);
                        });
}

[[gnu::flatten]] Request<TagInfo> Worker::recv(const Buffer& buffer, Tag tag, Tag mask) const {
  return as_request<TagInfo>("a tag receive", state_, [&](WorkerState& worker, Sink sink) {
    const Lock lock(worker);
    if (!admit(worker, &Features::tag, Access::type(buffer), sink).ok()) return;
    post(worker, {}, sink, [&](ucp_request_param_t& param, Operation&) {
      expect_tag(param, buffer);
      return ucp_tag_recv_nbx(worker.native, Access::data(buffer), Access::count(buffer), tag, mask,
                              &param);
    });
  });
}

std::optional<TagInfo> Worker::probe(Tag tag, Tag mask) const {
  ucp_tag_recv_info_t info{};
  if (look_for(state_, tag, mask, 0, info) == nullptr) return std::nullopt;
  return TagInfo{.tag = info.sender_tag, .size = info.length};
}

std::optional<TagMessage> Worker::claim(Tag tag, Tag mask) const {
  ucp_tag_recv_info_t info{};
  TagMessage message;
  message.message_ = look_for(state_, tag, mask, 1, info);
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

// UCX has no other way to discard a message than to truncate it.
TagMessage::~TagMessage() {
  if (worker_) recv({});
}

Request<TagInfo> TagMessage::recv(const Buffer& buffer) {
  bool taken = false;
  auto request = as_request<TagInfo>("a tag receive", worker_, [&](WorkerState& worker, Sink sink) {
    const Lock lock(worker);
    if (!admit(worker, &Features::tag, Access::type(buffer), sink).ok()) return;
    taken = true;
    post(worker, {}, sink, [&](ucp_request_param_t& param, Operation&) {
      expect_tag(param, buffer);
      return ucp_tag_msg_recv_nbx(worker.native, Access::data(buffer), Access::count(buffer),
                                  message_, &param);
    });
  });
  if (taken) worker_.reset();
  return request;
}

[[gnu::flatten]] Request<> Endpoint::send_stream(const ConstBuffer& buffer) const {
  return transfer<void>("a stream send", state_, &Features::stream, buffer,
                        [&](ucp_ep_h endpoint, ucp_request_param_t& param, Operation&) {
                          return ucp_stream_send_nbx(endpoint, Access::data(buffer),
                                                     Access::count(buffer), &param);
                        });
}

Request<std::size_t> Endpoint::recv_stream(const Buffer& buffer, Fill fill) const {
  return transfer<std::size_t>(
      "a stream receive", state_, &Features::stream, buffer,
      [&](ucp_ep_h endpoint, ucp_request_param_t& param, Operation& operation) {
        param.cb.recv_stream = detail::on_bytes;
        detail::set_flags(param, fill == Fill::all ? UCP_STREAM_RECV_FLAG_WAITALL : 0);
        return ucp_stream_recv_nbx(endpoint, Access::data(buffer), Access::count(buffer),
                                   &operation.outcome.value, &param);
      });
}

}  // namespace farpoint::ucp
