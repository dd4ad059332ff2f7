// The parts of Pipeline and Operation that gather many short puts into one operation.

#include "transfer/initiator/pipeline.hpp"

namespace farpoint::detail {
namespace {

// Each frame costs a socket as much as 200 puts do, so an operation gathers until it nearly fills
// one.
constexpr std::size_t most_gathered_bytes = 64'000;

}  // namespace

[[gnu::noinline]] void Operation::Gathered::grow(std::size_t more) {
  std::vector<std::byte> larger(std::min(8 * (used + more), most_gathered_bytes + longest_copied));
  std::copy_n(data.data(), used, larger.data());
  for (Block& each : blocks) each.local = larger.data() + (each.local - data.data());
  data.swap(larger);
}

void Operation::Gathered::add(const Block& block) {
  if (block.length > data.size() - used) grow(block.length);
  std::byte* const copy = data.data() + std::exchange(used, used + block.length);
  std::memcpy(copy, block.local, block.length);
  Block& added = blocks.emplace_back();
  added.local = copy;
  added.offset = block.offset;
  added.length = block.length;
}

void Operation::take_put(const Operation& other) {
  FARPOINT_ASSERT(is_dropped_short_put() && other.is_dropped_short_put() && !other.gathered_);
  if (!gathered_) {
    gathered_ = std::make_unique<Gathered>();
    gathered_->add(block_);
  }
  gathered_->add(other.block_);
  run_.end = gathered_->blocks.size();
  cursor_.lengthen(gathered_->blocks);
  bytes_ += other.bytes_;
  gatherable_ = bytes_ + run_.end * sizeof(Record) < most_gathered_bytes;
}

void Operation::become_put(const Block& block, Deadline now) {
  std::memcpy(short_data_.data(), block.local, block.length);
  block_ = {short_data_.data(), block.offset, block.length};
  state_.report.bytes = bytes_ = block.length;
  state_.posted = progressed_ = now;
}

[[gnu::flatten]] std::shared_ptr<State> Pipeline::gather(EndpointOrder& order, const Block& block,
                                                         const Import& import, Duration timeout) {
  Operation* const last = order.newest();
  Operation* const before = last == nullptr ? nullptr : Operation::EndpointList::previous(*last);
  if (before == nullptr || !order.unfenced() || !last->may_gather(import, timeout) ||
      !before->may_gather(import, timeout) || last->count() != 1 || import.withdrawn ||
      queued_cost_ >= max_queued_cost || !link_.alive())
    return nullptr;
  before->take_put(*last);
  last->become_put(block, link_.now());
  queued_cost_ += operation_cost;
  return last->self();
}

}  // namespace farpoint::detail
