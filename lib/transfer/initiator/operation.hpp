#pragma once

#include <array>

#include "base/assert.hpp"
#include "device/stream.hpp"
#include "farpoint/transfer/stats.hpp"
#include "transfer/initiator/mapped_path.hpp"
#include "transfer/progress/event_loop.hpp"
#include "transfer/progress/list.hpp"

namespace farpoint::detail {

class EndpointOrder;
class OperationQueue;

/// Anything posted on an Endpoint that did not complete inside the call. This class defines its
/// stages, the legal steps between them and what must hold in each. Pipeline decides when a step is
/// taken. Guarded by the node's lock once it is posted, except for `copy`.
///
/// An operation borrows the program's buffers until `finish`, however it ends. Every frame, RMA
/// batch or copy that may touch them holds the operation, and it cannot finish while it is held.
class Operation : public UnlockedCopy {
 public:
  enum class Kind { put, get, atomic, notify, send, fence, flush, node_flush, close };
  /// `may_step` lists the steps between these.
  enum class Stage {
    created,           // The posting thread is still describing it.
    blocked,           // It is behind a fence, or is a barrier that waits for earlier operations.
    transferring,      // Its blocks wait for a CUDA event, their path or their acknowledgement.
    copying,           // A slice of it is being copied through a mapping, without the lock.
    awaiting_earlier,  // Its notification waits for the Endpoint's earlier transfers.
    awaiting_credit,   // Its notification or message waits in the Outbox.
    sending,           // Some of that has been sent, and it is not all acknowledged.
    awaiting_receive,  // Its long message is announced, and waits for a matching receive.
    done,
  };
  static bool may_step(Stage from, Stage to);
  static constexpr std::size_t longest_copied = 256;

  Operation(State& state, Kind kind, Duration timeout)
      : state_(state), kind_(kind), timeout_(timeout) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  // These describe it before it is posted. A put or message of up to 256 bytes is copied here.
  void set_block(Block block, std::shared_ptr<Import> import, std::shared_ptr<Region> region = {});
  void set_blocks(std::shared_ptr<const Blocks> blocks);
  void set_atomic(std::shared_ptr<Import> import, std::uint64_t offset, const Operands& operands);
  void set_message(std::uint64_t tag, Bytes message);
  void set_notification(std::string_view payload) { notification_ = payload; }
  /// Makes a transfer wait for the event. Call it before `set_block`.
  void set_event(device::Event event) { event_ = std::move(event); }
  /// Says what it is to move, for its request's Report. `total` is the time that it has taken yet.
  void set_report(const Report& report) { state_.report = report; }
  void set_grant(std::uint64_t grant) { grant_ = grant; }
  /// Marks it as a part of another operation, which the statistics count instead.
  void set_part() { is_part_ = true; }

  // These serve `Pipeline::gather`, and are in short_puts.cpp.
  /// Lets a copied put on the carried path be gathered with others, until it is first held.
  void allow_gathering() { gatherable_ = true; }
  /// Whether it is such a put, is still queued, and nobody can cancel it or see its own outcome.
  bool is_dropped_short_put() const {
    return gatherable_ && queue_ != nullptr && self_.use_count() == 1 &&
           state_.continuations.empty() && state_.watchers.empty();
  }
  bool may_gather(const Import& import, Duration timeout) const {
    return is_dropped_short_put() && run_.import.get() == &import && timeout_ == timeout;
  }
  /// Adds the block of another such put to its own.
  void take_put(const Operation& other);
  /// Makes it a new put to the same segment, once its block has been taken.
  void become_put(const Block& block, Deadline now);
  /// How many of the program's operations it stands for.
  std::size_t count() const { return gathered_ ? gathered_->blocks.size() : 1; }

  Kind kind() const { return kind_; }
  bool is_transfer() const { return kind_ <= Kind::atomic; }
  /// A barrier moves nothing, and ends once the Endpoint's earlier operations have.
  bool is_barrier() const { return kind_ >= Kind::fence; }
  bool is_part() const { return is_part_; }
  /// The grant that it is under, or 0.
  std::uint64_t grant() const { return grant_; }
  /// Whether the link's Claims have still to let it move its blocks.
  bool needs_admission() const { return grant_ != 0 && !admitted_; }
  void set_admitted() { admitted_ = true; }
  /// Whether it has failed because the owner took its grant back.
  bool revoked() const { return revoked_; }
  void set_revoked() { revoked_ = true; }
  bool has_event() const { return event_.has_value(); }
  /// Asks the driver, and forgets the event once it has come. It throws if the GPU's work failed.
  bool event_has_come() {
    if (event_ && event_->done()) event_.reset();
    return !event_;
  }
  bool is_long_message() const { return message_.size() > eager_message_size; }
  bool notifies() const { return notification_.has_value(); }
  /// Whether its notification has left in the same frame as its last bytes.
  bool notified() const { return notified_; }
  void set_notified() { notified_ = true; }
  Direction direction() const { return kind_ == Kind::get ? Direction::get : Direction::put; }
  std::uint64_t bytes() const { return bytes_; }
  /// The notification or the message.
  Bytes payload() const { return notification_ ? bytes_of_text(*notification_) : message_; }
  std::uint64_t tag() const { return tag_; }
  const Operands& operands() const { return operands_; }
  /// Where an atomic's result goes.
  std::uint64_t& fetched() { return fetched_; }
  std::span<const Run> runs() const { return cursor_.runs(); }
  /// The next byte to issue. The path that has the operation queued moves it on.
  Cursor& cursor() {
    FARPOINT_ASSERT(stage_ == Stage::transferring);
    return cursor_;
  }
  /// Where its unregistered local memory lies. The first call is a system call.
  const std::string& local_location();

  /// Takes it from `created` to `blocked`. It keeps `self` and `order` alive until it is done.
  void post(std::shared_ptr<State> self, std::shared_ptr<EndpointOrder> order, std::uint64_t number,
            const EventLoop& loop);
  void enter(Stage next) {
    FARPOINT_ASSERT(may_step(stage_, next) && may_enter(next));
    stage_ = next;
  }
  /// Turns a long message into a put to the buffer that the receiver offers as segment `handle`.
  void pull_into(std::uint32_t handle);
  /// Keeps the first error that it is given, and returns whether this is the first.
  bool fail(const Error& error);
  /// Completes the request, which gives the buffers back to the program. It may destroy `this`, so
  /// it returns the order that the operation had kept alive.
  std::shared_ptr<EndpointOrder> finish(EventLoop& loop);

  Stage stage() const { return stage_; }
  const std::optional<Error>& error() const { return state_.error; }
  const std::shared_ptr<State>& self() const { return self_; }
  const std::shared_ptr<EndpointOrder>& order() const { return order_; }
  /// Its position among the operations of its link.
  std::uint64_t number() const { return number_; }
  bool moves_blocks() const { return stage_ == Stage::transferring || stage_ == Stage::copying; }
  /// Whether the owner may have some of it, so that it cannot be abandoned without the link.
  bool partly_sent() const { return blocks_partly_sent() || stage_ == Stage::sending; }
  bool blocks_partly_sent() const {
    return holds_ != 0 || (moves_blocks() && !event_ && !needs_admission());
  }
  /// Records a call of `cancel`, and returns whether there is anything left to stop.
  bool request_cancel();
  bool cancel_requested() const { return cancel_requested_; }
  /// Fails it because the program has cancelled it, or an operation that it is ordered behind. The
  /// program knows of that, so nothing else inherits or reports the error.
  void stop(const Error& error);
  bool stopped() const { return stopped_; }
  /// Lets its blocks go on, and stops it when only its notification is left.
  void drop_notification() { notification_dropped_ = true; }
  bool notification_dropped() const { return notification_dropped_; }
  /// Whether it has a notification that can still be held back.
  bool notification_unsent() const {
    return notifies() && !notified_ && stage_ < Stage::awaiting_credit;
  }

  /// `meter` counts the traffic of the lane that takes this part. A copy has none.
  void hold(Traffic* meter) {
    FARPOINT_ASSERT(moves_blocks() || stage_ == Stage::sending);
    ++holds_;
    gatherable_ = false;
    if (started_ == Deadline()) started_ = loop_->now();
    if (meter != nullptr) meter_ = meter;
  }
  void release() {
    FARPOINT_ASSERT(holds_ != 0);
    --holds_;
  }
  bool held() const { return holds_ != 0; }
  Traffic* meter() const { return meter_; }
  const OperationQueue* queue() const { return queue_; }
  inline void leave_queue();

  /// The time since it was posted, without that of a copy that the call had made before.
  Duration age() const { return loop_->now() - state_.posted - state_.report.total; }
  Duration timeout() const { return timeout_; }
  Deadline progressed() const { return progressed_; }
  void note_progress(Deadline now) { progressed_ = now; }

  bool copy() noexcept final;

 private:
  friend OperationQueue;
  friend EndpointOrder;

  struct Gathered {
    void add(const Block& block);
    void grow(std::size_t more);

    std::vector<Block> blocks;
    std::vector<std::byte> data;  // Its size is its capacity, and the blocks fill `used` of it.
    std::size_t used = 0;
  };

  /// Called when its outcome is final, just before the program can see it. It may destroy `this`.
  virtual void on_finish() {}
  bool may_enter(Stage next) const;
  void set_single_block(const Block& block, Run run);

  State& state_;
  const Kind kind_;
  Stage stage_ = Stage::created;
  unsigned holds_ = 0;
  bool cancel_requested_ = false;
  bool stopped_ = false;
  bool is_part_ = false;
  bool admitted_ = false;
  bool gatherable_ = false;
  bool revoked_ = false;
  bool notified_ = false;
  bool notification_dropped_ = false;
  std::shared_ptr<State> self_;
  std::shared_ptr<EndpointOrder> order_;
  std::uint64_t number_ = 0;
  std::uint64_t notifications_before_ = 0;  // On its Endpoint.
  Hook<Operation> in_endpoint_;
  Hook<Operation> in_link_;
  Hook<Operation> in_queue_;
  OperationQueue* queue_ = nullptr;
  const Duration timeout_;
  Deadline progressed_;
  const EventLoop* loop_ = nullptr;
  Deadline started_;  // When something first held it.
  Traffic* meter_ = nullptr;

  Cursor cursor_;  // Walks `batch_`, or else `block_` and `run_`.
  std::uint64_t bytes_ = 0;
  std::uint64_t grant_ = 0;
  std::shared_ptr<const Blocks> batch_;
  std::unique_ptr<Gathered> gathered_;  // Takes the place of `block_`.
  Block block_;
  Run run_;
  std::optional<std::string> local_location_;
  Operands operands_;
  std::uint64_t fetched_ = 0;
  std::optional<std::string> notification_;
  std::optional<device::Event> event_;
  Bytes message_;
  std::uint64_t tag_ = 0;
  std::array<std::byte, longest_copied> short_data_;

 public:
  using EndpointList = List<Operation, &Operation::in_endpoint_>;
  using LinkList = List<Operation, &Operation::in_link_>;
};

/// Operations that wait for the same path or credit. An operation is in at most one queue.
class OperationQueue {
 public:
  bool empty() const { return list_.empty(); }
  Operation& front() const { return *list_.front(); }
  void push(Operation& operation) {
    FARPOINT_ASSERT(operation.queue_ == nullptr && !operation.error());
    operation.queue_ = this;
    list_.push_back(operation);
  }

  /// Returns another of its operations for each call, round and round.
  Operation& take_turn() {
    Operation& next = turn_ != nullptr ? *turn_ : front();
    turn_ = Queued::next(next);
    return next;
  }
  bool has_several() const { return list_.front() != list_.back(); }

  /// When the queue last moved. Waiting in a queue that moves counts as progress.
  Deadline progressed;

 private:
  friend Operation;
  using Queued = List<Operation, &Operation::in_queue_>;
  Queued list_;
  Operation* turn_ = nullptr;
};

void Operation::leave_queue() {
  if (queue_ == nullptr) return;
  if (queue_->turn_ == this) queue_->turn_ = OperationQueue::Queued::next(*this);
  std::exchange(queue_, nullptr)->list_.remove(*this);
}

}  // namespace farpoint::detail
