#pragma once

#include "transfer/initiator/lanes.hpp"

namespace farpoint::detail {

/// All that a path tells the Pipeline.
class PathEvents {
 public:
  /// The path has issued some of the operation, and what is left has to be queued again.
  virtual void dispatch(Operation& operation) = 0;
  /// Fails the operation and issues no more of it. It ends once nothing holds it.
  virtual void abort(Operation& operation, const Error& error) = 0;
  /// The work has been acknowledged, or its lane has closed, so it no longer holds its operations.
  virtual void release(InFlight& work) = 0;

 protected:
  ~PathEvents() = default;
};

/// The operations that wait for the carried or the direct path, and the choice of a lane for each.
class SendQueue : public OperationQueue {
 public:
  SendQueue(Path path, Lanes& lanes, PathEvents& events)
      : path_(path), lanes_(lanes), events_(events) {}

  /// Returns a lane with room for the first operation, taking its lanes in turn, or null.
  template <class HasRoom>
  Lane* next_lane(HasRoom has_room) {
    const std::span<Lane* const> lanes = lanes_for_front();
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      if (Lane* const lane = lanes[++turn_ % lanes.size()]; has_room(*lane)) return lane;
    }
    return nullptr;
  }

  /// Returns the first operation if it may use that lane, or else null.
  Operation* next_for(const Lane& lane) {
    const std::span<Lane* const> lanes = lanes_for_front();
    return std::ranges::find(lanes, &lane) == lanes.end() ? nullptr : &front();
  }

 private:
  /// Aborts the operations at the front that can never be sent, and returns the next one's lanes.
  std::span<Lane* const> lanes_for_front() {
    // A shorter transfer does not repay the system call that finds its NUMA node.
    constexpr std::uint64_t locate_from = std::uint64_t{256} << 10U;
    static const std::string anywhere = "*";
    while (!empty()) {
      Operation& operation = front();
      const Run& run = operation.cursor().run();
      if (run.import->withdrawn) {
        events_.abort(operation, withdrawn_error(*run.import));
        continue;
      }
      const bool atomic = operation.kind() == Operation::Kind::atomic;
      const bool locate = lanes_.several() && operation.bytes() >= locate_from;
      try {
        return lanes_.choose(path_ == Path::carried ? Lanes::Use::frames
                             : atomic               ? Lanes::Use::nic_atomic
                                                    : Lanes::Use::rma,
                             *run.import,
                             run.region ? run.region->location()
                             : locate   ? operation.local_location()
                                        : anywhere);
      } catch (const Error& error) {
        events_.abort(operation, error);
      }
    }
    return {};
  }

  const Path path_;
  Lanes& lanes_;
  PathEvents& events_;
  std::size_t turn_ = 0;
};

/// Reuses released SentFrames or RmaBatches, so that their vectors keep their capacity.
template <class T>
class Pool {
 public:
  std::unique_ptr<T> take() {
    if (spare_.empty()) return std::make_unique<T>();
    std::unique_ptr<T> item = std::move(spare_.back());
    spare_.pop_back();
    return item;
  }
  void give_back(std::unique_ptr<T> item) {
    if (spare_.size() < 32) spare_.push_back(std::move(item));
  }

 private:
  std::vector<std::unique_ptr<T>> spare_;
};

}  // namespace farpoint::detail
