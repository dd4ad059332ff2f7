#pragma once

#include <list>

#include "transfer/initiator/lanes.hpp"

namespace farpoint::detail {

/// All that a path tells the Pipeline.
class PathEvents {
 public:
  /// Takes an operation, which may have failed already. `self` is its request's state.
  virtual void post(Operation& operation, std::shared_ptr<State> self,
                    const std::shared_ptr<EndpointOrder>& order) = 0;
  /// The path has issued some of the operation, and what is left has to be queued again.
  virtual void dispatch(Operation& operation) = 0;
  /// Fails the operation and issues no more of it. It ends once nothing holds it.
  virtual void abort(Operation& operation, const Error& error) = 0;
  /// Whether another queued operation may be aborted in this turn. If not, `send` is called again.
  virtual bool may_abort() = 0;
  /// The work has been acknowledged, or its lane has closed, so it no longer holds its operations.
  virtual void release(InFlight& work) = 0;

 protected:
  ~PathEvents() = default;
};

/// The operations that wait for the carried or the direct path, and the choice of a lane for each.
/// Each Endpoint has a queue of its own, and the Endpoints take turns.
class SendQueue {
 public:
  SendQueue(Path path, Lanes& lanes, PathEvents& events)
      : path_(path), lanes_(lanes), events_(events) {}

  void push(Operation& operation) {
    const EndpointOrder* const endpoint = operation.order().get();
    if (!turns_.empty() && turns_.front().endpoint == endpoint)
      return turns_.front().push(operation);
    Turn*& turn = by_endpoint_[endpoint];
    if (turn == nullptr) {
      turn = &turns_.emplace_back();
      turn->endpoint = endpoint;
    }
    turn->push(operation);
  }
  /// An operation leaves its queue by itself, so this is where empty queues are dropped.
  bool empty() {
    if (turns_.empty()) return true;
    for (; turns_.size() > 1 && turns_.front().empty(); turns_.pop_front()) {
      by_endpoint_.erase(turns_.front().endpoint);
      turn_ended_ = false;
    }
    return turns_.front().empty();
  }
  /// Call it only after `empty` has returned false.
  Operation& front() const { return turns_.front().front(); }
  /// Says that the first Endpoint has been served, so another goes first in the next frame or
  /// batch.
  void end_turn() { turn_ended_ = true; }

  /// Returns a lane with room for the first operation, taking its lanes in turn, or null.
  template <class HasRoom>
  Lane* next_lane(HasRoom has_room) {
    if (turns_.size() > 1 && std::exchange(turn_ended_, false))
      turns_.splice(turns_.end(), turns_, turns_.begin());
    const std::span<Lane* const> lanes = lanes_for_front();
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      if (Lane* const lane = lanes[++stripe_ % lanes.size()]; has_room(*lane)) return lane;
    }
    return nullptr;
  }

  /// Returns the first operation if it may use that lane, or else null.
  Operation* next_for(const Lane& lane) {
    const std::span<Lane* const> lanes = lanes_for_front();
    return std::ranges::find(lanes, &lane) == lanes.end() ? nullptr : &front();
  }

 private:
  struct Turn : OperationQueue {
    const EndpointOrder* endpoint = nullptr;  // Only compared, so it may outlive the Endpoint.
  };

  /// Aborts the operations at the front that can never be sent, and returns the next one's lanes.
  std::span<Lane* const> lanes_for_front() {
    // A shorter transfer does not repay the system call that finds its NUMA node.
    constexpr std::uint64_t locate_from = std::uint64_t{256} << 10U;
    static const std::string anywhere = "*";
    while (!empty()) {
      Operation& operation = front();
      const Run& run = operation.cursor().run();
      if (run.import->withdrawn) {
        if (!events_.may_abort()) break;
        events_.abort(operation, withdrawn_error(*run.import));
        continue;
      }
      if (path_ == Path::carried && lanes_.too_short_for_streams(operation.bytes()))
        return lanes_.only_messages();
      const bool atomic = operation.kind() == Operation::Kind::atomic;
      const bool locate = lanes_.stripes() && operation.bytes() >= locate_from;
      try {
        return lanes_.choose(path_ == Path::carried ? Lanes::Use::frames
                             : atomic               ? Lanes::Use::nic_atomic
                                                    : Lanes::Use::rma,
                             *run.import,
                             run.region ? run.region->location()
                             : locate   ? operation.local_location()
                                        : anywhere);
      } catch (const Error& error) {
        if (!events_.may_abort()) break;
        events_.abort(operation, error);
      }
    }
    return {};
  }

  const Path path_;
  Lanes& lanes_;
  PathEvents& events_;
  std::list<Turn> turns_;
  std::unordered_map<const EndpointOrder*, Turn*> by_endpoint_;
  bool turn_ended_ = false;
  std::size_t stripe_ = 0;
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
