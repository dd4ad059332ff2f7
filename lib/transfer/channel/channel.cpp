#include "transfer/channel/channel.hpp"

#include <algorithm>

namespace farpoint::detail {

void Connection::fail(const Error& error) {
  if (failure_) return;
  failure_ = error;
  if (forward_) forward_->failed(error);
  for (const auto& [id, channel] : channels_) {
    broke_ |= !channel->failure();
    channel->fail(error);
  }
  loop_.schedule(*this);
}

void Connection::run() {
  if (!channels_.empty() || !(used_ || failure_) || std::exchange(closing_, true)) return;
  shut_down();
  if (on_closed) on_closed(*this);
}

void Connection::close_if_idle() {
  used_ = true;
  loop_.schedule(*this);
}

bool Connection::locate_payload(const Frame& frame, Pieces& pieces) {
  pieces.clear();
  if (forward_) {
    forward_->locate(frame);
    return false;
  }
  const auto found = channels_.find(frame.header.lane);
  if (found != channels_.end() && found->second->on_payload && !found->second->failure())
    found->second->on_payload(frame, pieces);
  std::size_t size = 0;
  for (const iovec& piece : pieces) size += piece.iov_len;
  if (size == frame.payload) return true;
  if (size != 0) found->second->fail(Error(errc::incompatible_peer, "it sent a malformed frame"));
  pieces = {{nullptr, frame.payload}};
  return true;
}

void Connection::deliver(const Frame& frame) {
  if (forward_) return forward_->deliver(frame);
  retired_ = false;
  const FrameType type = frame.header.type;
  const auto found = channels_.find(frame.header.lane);
  if (found == channels_.end()) {
    if ((type == FrameType::hello || type == FrameType::join) && on_new_lane)
      on_new_lane(*this, frame);
  } else if (type == FrameType::closed) {
    found->second->fail(Error(errc::peer_lost, "it has closed the link"));
  } else if (found->second->on_frame && !found->second->failure()) {
    found->second->on_frame(frame);
  }
}

void Connection::wake_owners() {
  for (const auto& [id, channel] : channels_) loop_.schedule(*channel->owner_);
}

void Connection::wake_closer() {
  if (forward_) forward_->released();
  if (const auto closer = closer_.lock()) loop_.schedule(*closer);
}

std::byte* Connection::begin(std::size_t capacity) {
  building_ = true;
  payload_.clear();
  return reserve(capacity);
}

void Connection::commit(const FrameHeader& header, std::size_t size) {
  transmit(header, size, payload_);
  end_frame();
}

void Connection::end_frame() {
  building_ = false;
  if (postponed_.empty()) return;
  for (const Postponed& frame : std::exchange(postponed_, {}))
    control(frame.header, frame.control, frame.text);
}

void Connection::control(const FrameHeader& header, Control control, std::string_view text) {
  if (building_) {
    postponed_.push_back({header, control, std::string(text)});
    return;
  }
  text = text.substr(0, limits_.frame - sizeof control);
  const std::size_t size = sizeof control + text.size();
  std::byte* const body = reserve(size);
  std::ranges::copy(bytes_of_text(text), std::ranges::copy(bytes_of(control), body).out);
  transmit(header, size, {});
}

Channel::Channel(std::shared_ptr<Connection> connection, std::uint64_t id, Actor& owner)
    : connection_(std::move(connection)), id_(id), owner_(&owner) {
  connection_->channels_[id] = this;
  connection_->used_ = true;
  connection_->opened(id);
  if (const auto& failure = connection_->failure()) fail(*failure);
}

void Channel::control(FrameType type, Control control, std::string_view text) {
  if (!closing_) connection_->control({other_end(id_), 0, type}, control, text);
}

void Channel::fail(const Error& error) {
  if (!failure_) failure_ = error;
  connection_->loop_.schedule(*owner_);
}

void Channel::close() {
  if (closing_) return;
  control(FrameType::closed);
  closing_ = true;
  connection_->channels_.erase(id_);
  connection_->closer_ = owner_->weak_from_this();
  connection_->release(id_);
  connection_->loop_.schedule(*connection_);
}

}  // namespace farpoint::detail
