#pragma once

#include "transfer/initiator/carried_path.hpp"
#include "transfer/initiator/direct_path.hpp"
#include "transfer/initiator/endpoint_order.hpp"

namespace farpoint::detail {

/// Takes the operations of one link from `post` to their end. It asks each one's EndpointOrder when
/// it may start, hands its blocks to a path and its notification to the Outbox, and keeps its
/// deadline. Guarded by the node's lock.
class Pipeline final : private PathEvents {
 public:
  Pipeline(LinkBase& link, Lanes& lanes, LinkMeters& meters)
      : link_(link),
        lanes_(lanes),
        meters_(meters),
        carried_(link, lanes, meters, outbox_, *this),
        direct_(link, lanes, meters, *this) {}

  /// Takes an operation, which may have failed already. `self` is its request's state.
  void post(Operation& operation, std::shared_ptr<State> self,
            const std::shared_ptr<EndpointOrder>& order);
  void cancel(Operation& operation);
  void copied(Operation& operation, bool succeeded);

  /// While too much is queued, returns a state that finishes when there is room, and else null.
  std::shared_ptr<State> congestion();
  /// When the owner last acknowledged something.
  Deadline progressed() const { return progressed_; }
  bool empty() const { return operations_.empty(); }
  void count_in_flight();

  // These take the frames of the same names from the owner.
  void on_reply(Lane& lane, const Frame& frame) { carried_.receive(lane, frame); }
  void on_credit(Control credit) { outbox_.add_credit(credit); }
  void on_pull(std::uint64_t id, std::uint32_t handle);

  void send();
  /// Fails the operations that have made no progress for their timeout, and sets the next timer.
  void expire(Deadline now);
  /// Gives the link's failure to every operation. None ends until `end_all`.
  void fail_all();
  /// Call this once the lanes have closed. It returns false while UCX may still touch a buffer, and
  /// otherwise ends every operation but those with a copy under way.
  bool end_all();

 private:
  void resume_ready(EndpointOrder& order);
  void start(Operation& operation);
  void dispatch(Operation& operation) override;
  void send_payload(Operation& operation);
  void send_soon(std::uint64_t bytes);
  void release(InFlight& work) override;
  void abort(Operation& operation, const Error& error) override;
  void advance(Operation& operation);
  void end(Operation& operation);
  Deadline last_progress(const Operation& operation) const;

  LinkBase& link_;
  Lanes& lanes_;
  LinkMeters& meters_;
  Outbox outbox_;
  CarriedPath carried_;
  DirectPath direct_;

  Operation::LinkList operations_;
  std::uint64_t posted_ = 0;
  std::size_t queued_cost_ = 0;
  std::shared_ptr<State> room_;
  Deadline progressed_;
  Deadline next_expiry_ = Deadline::max();
};

/// An Operation and the state of its Request<T>, in one allocation.
template <class T>
class OperationOf : public Result<T>, public Operation {
 public:
  OperationOf(Pipeline& pipeline, Kind kind, Duration timeout)
      : Operation(*this, kind, timeout), pipeline_(pipeline) {}

  using Operation::error;
  void cancel() final { pipeline_.cancel(*this); }
  void copied(bool succeeded) final { pipeline_.copied(*this, succeeded); }

 private:
  void on_finish() override {
    if constexpr (!std::is_void_v<T>) this->value = static_cast<T>(fetched());
  }

  Pipeline& pipeline_;
};

}  // namespace farpoint::detail
