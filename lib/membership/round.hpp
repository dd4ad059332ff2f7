#pragma once

#include <atomic>

#include "membership/arrivals.hpp"
#include "membership/outcomes.hpp"
#include "membership/record_publisher.hpp"

namespace farpoint::detail {

/// Runs the barrier protocol of docs/membership.md for one call. One member of a round, its
/// counter, reads the arrivals and watches the job. The others read only a few small records, so
/// that the store's work is linear in the members.
///
/// The methods block on the store and throw its errors, after which they may be called again.
class BarrierRound {
 public:
  struct Parts {
    DirectoryContext& context;
    RecordPublisher& publisher;
    Membership& membership;
    BarrierOutcomes& outcomes;
    /// Whether this node counted the last barrier that it passed. Then only it knows which nodes
    /// were alive at that time, so it watches the job during its next barrier too.
    std::atomic<bool>& counted_last;
  };

  struct Call {
    std::size_t members = 0;
    Duration timeout{};
    Membership::BarrierTimes times{};
  };

  enum class Step { look_again, wait, ended };

  BarrierRound(Parts parts, std::string name, Call call);
  BarrierRound(const BarrierRound&) = delete;
  BarrierRound& operator=(const BarrierRound&) = delete;
  ~BarrierRound();

  /// Reads the store, and takes the next step of the protocol.
  Step advance();
  /// After `Step::wait`, the latest time at which to call `advance` again.
  Deadline next_look() const { return next_look_; }
  /// Waits until then for a change that concerns this member, or until `woken` is stopped.
  void wait(const std::stop_token& woken);
  /// Erases this node's arrival, leaves the counting to another, and erases an earlier outcome that
  /// is no longer needed.
  void withdraw();

  /// Valid once `advance` has returned `ended`.
  const Outcome& outcome() const { return outcome_; }
  /// The number of live nodes in the round, including this one.
  std::size_t arrived() const { return std::max<std::size_t>(tally_.arrived, 1); }
  /// A number that rises whenever new arrivals are seen.
  std::size_t progress() const { return progress_; }
  std::optional<Outcome> loss() const;

 private:
  Step join();
  void arrive(const Store::Entry* earlier);
  Step follow_counter();
  bool observe_counter(const Store::Entry& record);
  void meet_counter(const Tally& tally);
  bool start_counting(std::uint64_t round, const Store::Entry* record, Arrivals::Origin origin);
  Step count();
  void watch_job();
  void note_loss(const Outcome& outcome, Deadline noticed) const;
  Step propose(Outcome outcome);
  Step accept(Outcome outcome);
  void leave_round();

  Parts parts_;
  Store& store_;
  const std::string name_;
  const Call call_;
  bool watches_job_ = false;
  std::size_t progress_ = 0;
  Deadline next_look_;
  Outcome outcome_;

  std::uint64_t round_ = 0;  // Zero while this node is in no round.
  std::optional<Store::Revision> arrival_revision_;
  // The round's record as this node last read or wrote it, and when that revision was new to it.
  Tally tally_;
  std::optional<Store::Revision> tally_revision_;
  Deadline tally_changed_;

  // These are used while another node counts.
  Store::Revision outcome_listing_ = 0;
  // How long the last step took. A store that is slow for this node is slow for the counter too,
  // and more looks or another counter would only add to its load.
  Duration step_time_{};
  std::uint64_t answered_doubts_ = 0;

  // These are used while this node counts.
  std::optional<Arrivals> arrivals_;
  std::size_t newcomers_ = 0;
  bool refreshed_ = false;     // `wait` has just read the changes.
  bool tally_unsent_ = false;  // The record is behind `tally_`.
};

}  // namespace farpoint::detail
