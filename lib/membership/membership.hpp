#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "membership/record_publisher.hpp"
#include "membership/watch.hpp"

namespace farpoint::detail {

/// Tracks the other nodes of the job. The store shows which have joined or left. A node is lost
/// only if a probe finds it dead, if it refuses probes just after it has dropped a connection, or
/// if its lease has ended and it does not answer probes. docs/membership.md gives the rules.
class Membership {
 public:
  /// When a barrier call began, and from when on a lost peer counts against it.
  struct BarrierTimes {
    Deadline start;
    Deadline losses_since;
  };

  /// `on_loss` is called when `loss_since` may have a new answer.
  Membership(DirectoryContext& context, RecordPublisher& publisher,
             std::function<void(PeerEvent)> on_event, std::function<void()> on_loss);

  std::vector<Peer> peers();
  void start_events();
  /// Adds a node whose record a look-up has read.
  void add_node(const NodeRecord& node);
  void suspect(std::uint64_t incarnation, Suspicion why);

  /// Between these two calls, members are watched and probed regularly, and losses are recorded.
  void begin_barrier();
  void end_barrier();
  /// Returns a lost peer that must fail a barrier of `members` nodes, if there is one.
  std::optional<Peer> loss_since(BarrierTimes times, std::size_t members);
  /// Whether that node has been lost since `time`.
  bool is_lost_since(std::uint64_t incarnation, Deadline time);

 private:
  struct Member {
    Peer peer;
    Presence presence;
    Duration lease{};
    Deadline added_at{};
    Deadline listed_at{};  // When its record was last seen.
    Deadline probed_at{};
    Deadline alive_at{};  // When it was last known to be alive, or zero.
    Deadline suspected_at{};
    Deadline refusal_is_death_until{};
    Deadline stopped_since{};  // Since when probes have found it stopped, or zero.
    Deadline due{};            // When to probe it next.
    unsigned unanswered = 0;
    bool listed = true;
    bool watched = false;       // The running watch has listed it, and so will see its tombstone.
    bool joined_later = false;  // It joined after events began to be reported.
    bool returned = false;   // It came back after its end was reported, so it gets no more events.
    bool announced = false;  // Its `joined` event was reported.
    bool has_answered = false;
    bool firewalled = false;     // It refused a probe before it had answered any.
    bool presumed_dead = false;  // It refused a probe just after it dropped a connection.
    bool ending = false;         // It is gone, and a read of its tombstone is pending.
  };

  struct Loss {
    Peer peer;
    Deadline noticed;
    Deadline alive_at;
  };

  struct Parsed {
    Store::Revision revision = 0;
    std::uint64_t incarnation = 0;
  };

  // These handle listings of the store, in membership.cpp.
  void start_watch();
  void on_update(std::uint64_t watch, const PrefixWatch::Update& update);
  void apply_listing(const PrefixWatch::Update& update);
  std::uint64_t apply_entry(const Store::Entry& entry);
  Member* add_member(const NodeRecord& node);
  bool outlived_its_loss(std::uint64_t incarnation, Deadline listed_at) const;
  void announce(Member& member);
  void announce_joined();
  void end(std::uint64_t incarnation, std::optional<PeerEvent::Kind> how);

  // These handle probes, in probe_schedule.cpp.
  void schedule_probes(Deadline when);
  Deadline earliest_probe() const;
  void probe_due_members();
  void probe_members(std::unique_lock<std::mutex>& lock, const std::vector<Presence>& presences);
  void apply_probe(Member& member, Liveness liveness, Deadline asked);
  static Deadline last_sign_of_life(const Member& member, Liveness liveness, Deadline asked);
  Deadline next_probe(const Member& member) const;
  void look_for_tombstone(std::uint64_t incarnation);

  DirectoryContext& context_;
  RecordPublisher& publisher_;
  const std::function<void(PeerEvent)> on_event_;
  const std::function<void()> on_loss_;

  std::mutex mutex_;
  std::map<std::uint64_t, Member> members_;  // By incarnation.
  // The nodes that have ended. For one that only a refusal showed to be dead, the value is the time
  // by which its record must have expired. For the others it is zero.
  std::unordered_map<std::uint64_t, Deadline> ended_;
  std::deque<std::uint64_t> ended_order_;
  std::unordered_map<std::string, Parsed> parsed_;  // By key, so that a record is parsed once.
  std::deque<Loss> losses_;
  Deadline listed_at_;  // When the last listing began, or zero.
  std::optional<Store::Revision> own_revision_;
  Deadline last_outage_;  // When the store last seemed to be down or to have lost its data.

  std::unique_ptr<PrefixWatch> watch_;
  std::uint64_t watches_started_ = 0;
  bool watch_has_listed_ = false;
  std::optional<Deadline> events_since_;
  bool events_flowing_ = false;  // The first listing since `start_events` has arrived.
  std::size_t active_barriers_ = 0;
  TaskQueue::Timer watch_end_;
  TaskQueue::Timer probe_timer_{Deadline::max(), 0};
};

}  // namespace farpoint::detail
