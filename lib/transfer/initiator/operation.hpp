#pragma once

#include <array>

#include "farpoint/transfer/stats.hpp"
#include "transfer/initiator/mapped.hpp"
#include "transfer/progress/list.hpp"
#include "transfer/progress/reactor.hpp"

namespace farpoint::detail {

class Scope;
class Queue;

/// Puts and messages up to this long are copied at the call.
inline constexpr std::size_t copied_size = 256;

/// Anything posted on an Endpoint that did not end inside the call.
struct Operation : Chore {
  enum class Kind { put, get, atomic, notify, send, fence, flush, close };
  enum class Stage {
    held,       // Behind a fence; or itself a fence, flush or close.
    moving,     // Its blocks are being issued, or await their acknowledgement.
    waiting,    // Its notification waits for the Endpoint's earlier transfers.
    mailing,    // Its notification, message or announcement waits for credit or acknowledgement.
    announced,  // A long message waits for a receive.
  };

  Operation(State& shared, Kind what) : state(shared), kind(what) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Its outcome is final, and about to be published.
  virtual void ending() {}

  bool is_transfer() const {
    return kind == Kind::put || kind == Kind::get || kind == Kind::atomic;
  }
  bool is_barrier() const {
    return kind == Kind::fence || kind == Kind::flush || kind == Kind::close;
  }
  bool is_long_message() const { return kind == Kind::send && message.size() > eager_message_size; }
  Direction direction() const { return kind == Kind::get ? Direction::get : Direction::put; }

  void set_block(const Block& block, std::shared_ptr<Import> import,
                 std::shared_ptr<Region> region = {}) {
    one_block = block;
    one_run = {std::move(import), std::move(region), 1};
    cursor = Cursor(std::span(&one_block, block.length == 0 ? 0 : 1), std::span(&one_run, 1));
    bytes = block.length;
  }
  void set_blocks(std::shared_ptr<const Blocks> blocks) {
    batch = std::move(blocks);
    cursor = Cursor(batch->blocks, batch->runs);
    bytes = batch->bytes;
  }

  void work() noexcept override;
  void worked() override;

  State& state;
  const Kind kind;
  Stage stage = Stage::held;
  std::shared_ptr<State> self;  // Keeps it while it is under way.
  std::shared_ptr<Scope> scope;
  std::uint64_t number = 0;  // Its place in the scope.
  Hook<Operation> in_scope;
  Hook<Operation> in_link;
  Hook<Operation> in_queue;
  Queue* queue = nullptr;
  unsigned holds = 0;  // Frames, flights and slices that may still touch its buffers.
  Duration timeout{};
  Deadline progressed;
  Traffic* meter = nullptr;       // Of the lane that took its latest part.
  bool reports_for_node = false;  // A part of Node::flush.

  Cursor cursor;
  std::uint64_t bytes = 0;
  std::shared_ptr<const Blocks> batch;
  Block one_block;
  Run one_run;
  std::optional<std::string> local_location;  // Looked up only when there are rails to choose from.
  bool copying = false;  // A slice of it is queued or running: its cursor is not to be read.
  bool refused = false;  // By the gate, or by a receive that was dropped.
  Operands operands;
  std::uint64_t previous = 0;

  std::optional<std::string> notification;
  Bytes message;
  std::uint64_t tag = 0;
  std::size_t mailed = 0;
  bool mail_begun = false;
  std::uint64_t message_id = 0;
  std::uint32_t pulled_into = 0;

  std::array<std::byte, copied_size> copy;
};

/// Operations that wait for the same thing.
class Queue {
 public:
  bool empty() const { return list_.empty(); }
  Operation& front() const { return *list_.front(); }
  void push(Operation& operation) {
    operation.queue = this;
    list_.push_back(operation);
  }
  static void leave(Operation& operation) {
    if (operation.queue != nullptr)
      std::exchange(operation.queue, nullptr)->list_.remove(operation);
  }

  /// When it last moved. Waiting in a queue that moves is progress.
  Deadline progressed;

 private:
  List<Operation, &Operation::in_queue> list_;
};

void cancel_operation(Operation& operation);

template <class T>
struct OperationOf : Result<T>, Operation {
  explicit OperationOf(Kind what) : Operation(*this, what) {}
  void cancel() override { cancel_operation(*this); }
  void ending() override {
    if constexpr (!std::is_void_v<T>) this->value = static_cast<T>(previous);
  }
};

}  // namespace farpoint::detail
