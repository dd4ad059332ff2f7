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
      : context_(context), outcomes_(context), parts_{context, publisher, membership, outcomes_} {}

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
    std::size_t arrived = 1;
    Failure store_failure{};
    TaskQueue::Timer timer{};
  };

  enum class Ending { passed, failed };

  struct CallQueue {
    std::deque<Ticket> tickets;
    Wakeup wakeup;
  };

  void serve(const std::string& name, CallQueue& queue);
  void run_round(Ticket ticket, BarrierRound& round, const std::string& name, CallQueue& queue);
  void withdraw(BarrierRound& round, CallQueue& queue);
  bool pending(Ticket ticket);
  void record_progress(Ticket ticket, std::size_t arrived, Deadline progress_at,
                       const Failure& failure);
  void check_deadline(Ticket ticket);
  std::function<void(Failure)> take(Ticket ticket, Ending ending);
  void finish(Ticket ticket, const Failure& failure);

  DirectoryContext& context_;
  BarrierOutcomes outcomes_;
  BarrierRound::Parts parts_;

  std::mutex mutex_;
  std::map<Ticket, Call> calls_;
  std::map<std::string, CallQueue> queues_;
  // The next call ignores peers that were lost before this time. So a loss between two barriers
  // fails the second one, but not the third, in which the survivors can wait for a restart.
  Deadline losses_since_ = Deadline::max();
};

}  // namespace farpoint::detail
