#pragma once

#include "base/recycler.hpp"
#include "transfer/initiator/carried_path.hpp"
#include "transfer/initiator/claims.hpp"
#include "transfer/initiator/device_path.hpp"
#include "transfer/initiator/direct_path.hpp"
#include "transfer/initiator/endpoint_order.hpp"

namespace farpoint::detail {

/// Takes the operations of one link from `post` to their end. It asks each one's EndpointOrder when
/// it may start, hands its blocks to a path and its notification to the Outbox, and keeps its
/// deadline. Guarded by the node's lock.
class Pipeline final : private PathEvents {
 public:
  // These allow 65,536 operations, or fewer if they hold copies of long notifications.
  static constexpr std::size_t max_queued_cost = std::size_t{32} << 20U;
  static constexpr std::size_t operation_cost = 512;

  Pipeline(LinkBase& link, Lanes& lanes, LinkMeters& meters)
      : link_(link),
        lanes_(lanes),
        meters_(meters),
        carried_(link, lanes, meters, outbox_, *this),
        direct_(link, lanes, meters, *this),
        device_(link, *this),
        event_waits_(link, *this),
        claims_(link, lanes, *this) {}

  void post(Operation& operation, std::shared_ptr<State> self,
            const std::shared_ptr<EndpointOrder>& order) override;
  /// Posts a short put without making an Operation, if the Endpoint's last two are short puts that
  /// are unsent and whose requests the program has dropped. The earlier of them takes over the
  /// other's block, and that one becomes the new put. Returns its state, or else null.
  std::shared_ptr<State> gather(EndpointOrder& order, const Block& block, const Import& import,
                                Duration timeout);
  void cancel(Operation& operation);
  void copied(Operation& operation, bool succeeded);

  /// While too much is queued, returns a state that finishes when there is room, and else null.
  std::shared_ptr<State> congestion();
  /// When the owner last acknowledged something.
  Deadline progressed() const { return progressed_; }
  bool empty() const { return operations_.empty(); }
  bool has_frames_to_send() { return carried_.has_work(); }
  void count_in_flight();

  // These take the frames of the same names from the owner.
  void on_reply(Lane& lane, const Frame& frame) { carried_.receive(lane, frame); }
  void on_credit(Control credit) { outbox_.add_credit(credit); }
  void on_pull(std::uint64_t id, std::uint32_t handle);
  Claims& claims() { return claims_; }

  void send();
  /// Goes on with what an earlier turn had no budget for, and with what a GPU has finished.
  void resume_backlog();
  /// Fails the operations that have made no progress for their timeout, and sets the next timer.
  void expire(Deadline now);
  /// Gives the link's failure to every operation. None ends until `end_all`.
  void fail_all();
  /// Call this once the lanes have closed. It ends every operation but those with a copy under way,
  /// and returns false while UCX may still touch a buffer or some are left for a later turn.
  bool end_all();

 private:
  void resume_ready(const std::shared_ptr<EndpointOrder>& order);
  void start(Operation& operation);
  void dispatch(Operation& operation) override;
  void send_payload(Operation& operation);
  void send_soon(std::uint64_t bytes);
  bool sends_at_once() const;
  void release(InFlight& work) override;
  void abort(Operation& operation, const Error& error) override;
  bool may_abort() override { return failure_budget_.spend(); }
  void advance(Operation& operation);
  void leave_grant(Operation& operation);
  void end(Operation& operation);
  Deadline last_progress(const Operation& operation) const;
  void continue_expiry();
  void expire(Operation& operation);

  LinkBase& link_;
  Lanes& lanes_;
  LinkMeters& meters_;
  Outbox outbox_;
  CarriedPath carried_;
  DirectPath direct_;
  DevicePath device_;
  EventWaits event_waits_;
  Claims claims_;

  Operation::LinkList operations_;
  std::uint64_t posted_ = 0;
  std::size_t queued_cost_ = 0;
  std::shared_ptr<State> room_;
  bool sends_after_post_ = false;
  Deadline progressed_;
  Deadline next_expiry_ = Deadline::max();

  TurnBudget order_budget_{link_.node().loop, link_};
  TurnBudget failure_budget_{link_.node().loop, link_};
  std::vector<std::shared_ptr<EndpointOrder>> backlog_;
  Operation* sweep_ = nullptr;  // The next that `expire` or `end_all` looks at.
};

/// An Operation and the state of its Request<T>, in one object, for requests that no program holds.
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

/// The state of a Request<T>, and its Operation until that has ended. A program may keep a request
/// for long, and the operation is several times the size of the state.
template <class T>
class OperationRequest final : public Result<T> {
 public:
  OperationRequest(Pipeline& pipeline, Operation::Kind kind, Duration timeout)
      : posted_(new(Recycler<Posted>().allocate(1)) Posted(*this, pipeline, kind, timeout)) {}

  Operation& operation() const { return *posted_; }
  void cancel() override { posted_->pipeline.cancel(*posted_); }

 private:
  struct Posted final : Operation {
    Posted(OperationRequest& its_request, Pipeline& its_pipeline, Kind kind, Duration timeout)
        : Operation(its_request, kind, timeout), request(its_request), pipeline(its_pipeline) {}
    void copied(bool succeeded) override { pipeline.copied(*this, succeeded); }
    void on_finish() override {
      if constexpr (!std::is_void_v<T>) request.value = static_cast<T>(fetched());
      request.posted_.reset();
    }

    OperationRequest& request;
    Pipeline& pipeline;
  };
  struct Recycle {
    void operator()(Posted* posted) const {
      posted->~Posted();
      Recycler<Posted>().deallocate(posted, 1);
    }
  };

  std::unique_ptr<Posted, Recycle> posted_;
};

}  // namespace farpoint::detail
