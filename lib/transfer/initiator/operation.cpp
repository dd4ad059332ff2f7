#include "transfer/initiator/operation.hpp"

#include "farpoint/topology/topology.hpp"

namespace farpoint::detail {

bool Operation::may_step(Stage from, Stage to) {
  using enum Stage;
  switch (from) {
    case created:
      return to == blocked;
    case blocked:
      return to == transferring || to == awaiting_credit || to == done;
    case transferring:  // A long message whose receive is dropped waits for another.
      return to == copying || to == awaiting_earlier || to == awaiting_receive || to == done;
    case copying:
      return to == transferring;
    case awaiting_earlier:
      return to == awaiting_credit || to == done;
    case awaiting_credit:
      return to == sending || to == done;
    case sending:
      return to == awaiting_receive || to == done;
    case awaiting_receive:
      return to == transferring || to == done;
    case done:
      break;
  }
  return false;
}

/// What must be true of the operation when it enters each stage.
bool Operation::may_enter(Stage next) const {
  const bool idle = holds_ == 0 && queue_ == nullptr;
  switch (next) {
    case Stage::created:
    case Stage::blocked:
      return idle;
    case Stage::transferring:
      return !is_barrier() && queue_ == nullptr && (stage_ == Stage::copying || !error());
    case Stage::copying:
      return is_transfer() && queue_ == nullptr && !error() && !cursor_.at_end();
    case Stage::awaiting_earlier:
      return idle && notifies() && !notified_ && !error() && cursor_.at_end();
    case Stage::awaiting_credit:
      return idle && !error() && (stage_ == Stage::blocked ? kind_ == Kind::send : notifies());
    case Stage::sending:
      return holds_ == 0 && !error();
    case Stage::awaiting_receive:
      return is_long_message() && queue_ == nullptr;
    case Stage::done:
      break;
  }
  // Nothing can touch the buffers any more, and success means that nothing was left out.
  const bool only_blocks = is_long_message() || (is_transfer() && (!notifies() || notified_));
  const Stage last = is_barrier()  ? Stage::blocked
                     : only_blocks ? Stage::transferring
                                   : Stage::sending;
  return idle && (error() || (stage_ == last && cursor_.at_end()));
}

void Operation::set_single_block(const Block& block, Run run) {
  block_ = block;
  run_ = std::move(run);
  cursor_ = Cursor(std::span(&block_, block.length == 0 ? 0 : 1), std::span(&run_, 1));
  bytes_ = block.length;
}

void Operation::set_block(Block block, std::shared_ptr<Import> import,
                          std::shared_ptr<Region> region) {
  if (kind_ == Kind::put && block.length <= short_data_.size() && !event_ &&
      !(region && region->on_device())) {
    region.reset();
    std::copy_n(block.local, block.length, short_data_.data());
    block.local = short_data_.data();
  }
  set_single_block(block, {std::move(import), std::move(region), 1});
}

void Operation::set_blocks(std::shared_ptr<const Blocks> blocks) {
  batch_ = std::move(blocks);
  cursor_ = Cursor(batch_->blocks, batch_->runs);
  bytes_ = batch_->bytes;
}

void Operation::set_atomic(std::shared_ptr<Import> import, std::uint64_t offset,
                           const Operands& operands) {
  operands_ = operands;
  set_single_block({short_data_.data(), offset, operands.width}, {std::move(import), {}, 1});
}

void Operation::set_message(std::uint64_t tag, Bytes message) {
  tag_ = tag;
  message_ = message;
  if (message.size() <= short_data_.size())
    message_ = {short_data_.begin(), std::ranges::copy(message, short_data_.begin()).out};
}

const std::string& Operation::local_location() {
  if (!local_location_) local_location_ = location_of(cursor_.rest().local);
  return *local_location_;
}

void Operation::post(std::shared_ptr<State> self, std::shared_ptr<EndpointOrder> order,
                     std::uint64_t number, const EventLoop& loop) {
  enter(Stage::blocked);
  loop_ = &loop;
  state_.posted = loop.now() - state_.report.total;
  // A transfer that was copied during the call has only its notification left.
  if (kind_ == Kind::notify && state_.report.blocks != 0) started_ = state_.posted;
  self_ = std::move(self);
  order_ = std::move(order);
  number_ = number;
}

void Operation::pull_into(std::uint32_t handle) {
  enter(Stage::transferring);
  auto buffer = std::make_shared<Import>();
  buffer->handle = handle;
  set_single_block({const_cast<std::byte*>(message_.data()), 0, message_.size()},
                   {std::move(buffer), {}, 1});
}

bool Operation::fail(const Error& error) {
  FARPOINT_ASSERT(stage_ != Stage::done);
  if (state_.error) return false;
  state_.error = error;
  return true;
}

void Operation::stop(const Error& error) {
  if (fail(error)) state_.observed = stopped_ = true;
}

bool Operation::request_cancel() {
  cancel_requested_ = true;
  // An operation that has been sent whole ends with its true outcome, and a notification or short
  // message cannot stop halfway.
  if (stage_ == Stage::sending) return is_long_message();
  return stage_ != Stage::transferring || queue_ != nullptr || holds_ == 0 ||
         (notifies() && !notified_);
}

std::shared_ptr<EndpointOrder> Operation::finish(EventLoop& loop) {
  enter(Stage::done);
  const auto self = std::move(self_);
  auto order = std::move(order_);
  State& state = state_;
  state.report.queued = (started_ == Deadline() ? loop.now() : started_) - state.posted;
  on_finish();
  loop.finish(state);
  return order;
}

bool Operation::copy() noexcept {
  if (kind_ != Kind::atomic) {
    return copy_mapped(cursor_, direction(), 0,
                       bytes_ >= shortest_streamed_transfer ? Stores::streamed : Stores::cached);
  }
  if (!atomic_mapped(*run_.import, block_.offset, operands_, fetched_, 0)) return false;
  cursor_.advance(block_.length);
  return true;
}

}  // namespace farpoint::detail
