#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "membership/round.hpp"

namespace farpoint::detail {

/// A node's pending barrier calls and their deadlines. The calls of one barrier name run in order,
/// on a thread that exists while there are any.
class Barriers {
 public:
  Barriers(DirectoryContext& context, RecordPublisher& publisher, Membership& membership)
      : context_(context),
        outcomes_(context),
        parts_{context, publisher, membership, outcomes_, counted_last_} {}

  void enter(Ticket ticket, const std::string& name, std::size_t members, Duration timeout,
             std::function<void(Failure)> done);
  void forget(Ticket ticket);
  /// Makes every pending call read the store and the lost peers again.
  void wake_all();

 private:
  struct Call {
    std::string name;
    std::size_t members = 0;
    Duration timeout{};
    std::function<void(Failure)> done;
    Membership::BarrierTimes times{};
    Deadline progress_at{};
    bool begun = false;  // It no longer waits behind an earlier call.
    TaskQueue::Timer timer{};
  };

  enum class Ending { passed, failed };

  struct CallQueue {
    std::deque<Ticket> tickets;
    Wakeup wakeup;
    // The time from which the thread has been waiting for the store to answer, or will be.
    Deadline answer_due = Clock::now();
    Failure store_failure;  // Why the thread's last step failed.
  };

  void serve(const std::string& name, CallQueue& queue);
  void run_round(Ticket ticket, BarrierRound& round, const std::string& name, CallQueue& queue);
  void withdraw(BarrierRound& round, CallQueue& queue);
  bool pending(Ticket ticket);
  void expect_answer(CallQueue& queue, Deadline due, const Failure& failure = {});
  void record_progress(Ticket ticket);
  void time_out_if_due(Ticket ticket, const BarrierRound& round, Deadline looked);
  void check_deadline(Ticket ticket);
  std::function<void(Failure)> take(Ticket ticket, Ending ending);
  void finish(Ticket ticket, const Failure& failure);

  DirectoryContext& context_;
  BarrierOutcomes outcomes_;
  std::atomic<bool> counted_last_ = false;
  BarrierRound::Parts parts_;

  std::mutex mutex_;
  std::map<Ticket, Call> calls_;
  std::map<std::string, CallQueue> queues_;
  // The next call ignores peers that were lost before this time. So a loss between two barriers
  // fails the second one, but not the third, in which the survivors can wait for a restart.
  Deadline losses_since_ = Deadline::max();
};

}  // namespace farpoint::detail
