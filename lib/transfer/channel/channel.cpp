#include "transfer/channel/channel.hpp"

#include <algorithm>

namespace farpoint::detail {

std::byte* Channel::begin(std::size_t capacity) {
  building_ = true;
  return reserve(capacity);
}

void Channel::commit(const FrameHeader& header, std::size_t size) {
  transmit(header, size);
  building_ = false;
  if (postponed_.empty()) return;
  for (const Postponed& frame : std::exchange(postponed_, {}))
    control(frame.type, frame.control, frame.text);
}

void Channel::send_zero_copy(const FrameHeader& header, std::span<const ZeroCopyRecord> records) {
  FrameWriter frame(*this);
  for (const auto& [record, data] : records) frame.add(record, data);
  frame.send(header);
}

void Channel::control(FrameType type, Control control, std::string_view text) {
  if (building_) {
    postponed_.push_back({type, control, std::string(text)});
    return;
  }
  const std::size_t size = sizeof control + text.size();
  std::byte* const body = reserve(size);
  std::ranges::copy(bytes_of_text(text), std::ranges::copy(bytes_of(control), body).out);
  transmit(header(type), size);
}

void Channel::fail(const Error& error) {
  if (!failure_) failure_ = error;
  wake_owner();
}

void Channel::wake_owner() {
  if (owner_ != nullptr) loop_.schedule(*owner_);
}

}  // namespace farpoint::detail
