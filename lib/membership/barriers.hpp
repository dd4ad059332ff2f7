#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "membership/round.hpp"

namespace farpoint::detail {

/// A node's pending barrier calls and their deadlines. Each name that has some has a thread, which
/// takes them through their rounds in order.
class Barriers {
 public:
  using Failure = std::optional<Error>;
  using Ticket = std::uint64_t;

  Barriers(DirectoryContext& context, Keeper& keeper, Membership& membership)
      : context_(context), afterlife_(context), parts_{context, keeper, membership, afterlife_} {}

  void enter(Ticket ticket, const std::string& name, std::size_t members, Duration timeout,
             std::function<void(Failure)> done);
  void forget(Ticket ticket);
  /// Makes every pending call look again.
  void nudge();

 private:
  struct Call {
    std::string name;
    std::size_t members = 0;
    Duration timeout{};
    std::function<void(Failure)> done;
    Membership::Wait wait{};
    Deadline progress_at{};
    std::size_t arrived = 1;
    Failure store_failure{};
    Strand::Timer timer{};
  };

  enum class Ending { passed, failed };

  struct Line {
    std::deque<Ticket> tickets;
    Nudge nudge;
  };

  void serve(const std::string& name, Line& line);
  void attend(Ticket ticket, BarrierRound& round, const std::string& name, Line& line);
  void withdraw(BarrierRound& round, Line& line);
  bool pending(Ticket ticket);
  void note(Ticket ticket, std::size_t arrived, Deadline progress_at, const Failure& failure);
  void check_deadline(Ticket ticket);
  std::function<void(Failure)> take(Ticket ticket, Ending ending);
  void finish(Ticket ticket, const Failure& failure);

  DirectoryContext& context_;
  Afterlife afterlife_;
  BarrierRound::Parts parts_;

  std::mutex mutex_;
  std::map<Ticket, Call> calls_;
  std::map<std::string, Line> lines_;
  // A loss between two barriers fails the second. One that has had its turn does not, so that the
  // survivors can wait for a restart.
  Deadline horizon_ = Deadline::max();
};

}  // namespace farpoint::detail
