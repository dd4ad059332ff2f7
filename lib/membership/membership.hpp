#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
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

  struct Loss {
    std::uint64_t incarnation = 0;
    std::string reason;  // A sentence that names the node.
    Deadline noticed{};
    Deadline alive_at{};
  };

  /// `on_loss` is called when `loss_since` may have a new answer.
  Membership(DirectoryContext& context, RecordPublisher& publisher,
             std::function<void(PeerEvent)> on_event, std::function<void()> on_loss);

  std::vector<Peer> peers();
  void start_events();
  /// Adds a node whose record a look-up has read.
  void add_node(const NodeRecord& node);
  void suspect(std::uint64_t incarnation, Suspicion why);

  bool knows(std::uint64_t incarnation);
  /// Notes that a barrier has shown these nodes to be alive at `time`.
  void saw_alive(std::span<const std::uint64_t> incarnations, Deadline time);

  /// From now on, losses are recorded.
  void expect_barriers();
  /// Between these two calls, the job's nodes are watched and probed regularly. The first may throw
  /// `resource_limit`.
  void begin_barrier_watch();
  void end_barrier_watch();
  /// Records a loss that another node has found, unless it is known.
  void add_loss(Loss loss);
  /// Returns a loss that must fail a barrier of `members` nodes, if there is one. For most losses
  /// it can tell only during a barrier watch.
  std::optional<Loss> loss_since(BarrierTimes times, std::size_t members);
  bool has_loss_since(Deadline time);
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
    Deadline stopped_since{};        // Since when probes have found it stopped, or zero.
    Deadline due = Deadline::max();  // When to probe it next. Only `set_due` changes this.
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

  struct Parsed {
    Store::Revision revision = 0;
    std::uint64_t incarnation = 0;
  };

  // These handle the store's records, in membership.cpp.
  void start_watch();
  void on_update(std::uint64_t watch, const PrefixWatch::Update& update);
  void apply_listing(const std::vector<const Store::Entry*>& entries, Deadline started);
  void apply_change(const std::string& key, const Store::Entry* entry, Deadline started);
  void check_own_record(const Store::Entry* own);
  bool has_record(std::uint64_t incarnation, std::string_view name) const;
  void mark_unlisted(std::uint64_t incarnation);
  std::uint64_t apply_entry(const Store::Entry& entry);
  Member* add_member(const NodeRecord& node);
  bool outlived_its_loss(std::uint64_t incarnation, Deadline listed_at) const;
  void announce(Member& member);
  void announce_joined(const std::string& name);
  void end(std::uint64_t incarnation, std::optional<PeerEvent::Kind> how);
  void report_end(Member& member, PeerEvent::Kind how);
  void remember(Loss loss);
  std::size_t remaining() const;

  // These handle probes, in probe_schedule.cpp.
  void set_due(Member& member, Deadline when);
  void schedule_probes();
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
  std::map<std::uint64_t, Member> members_;                // By incarnation.
  std::set<std::pair<std::string, std::uint64_t>> names_;  // The members, by name.
  std::set<std::pair<Deadline, std::uint64_t>> due_;       // The members, by their next probe.
  std::size_t ending_ = 0;                                 // How many members are `ending`.
  // The members of the last barrier that this node counted, if they were not known by then.
  std::unordered_map<std::uint64_t, Deadline> seen_alive_;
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
  // A look-up or `peers` may have read a record that is older than what the watch has seen. So
  // these members, or all as of this time, are compared with the watch again.
  std::unordered_set<std::uint64_t> unconfirmed_;
  std::optional<Deadline> all_unconfirmed_;
  bool reports_ends_ = false;  // The node has used events or barriers.
  std::optional<Deadline> events_since_;
  bool events_flowing_ = false;  // The first listing since `start_events` has arrived.
  std::size_t barrier_watches_ = 0;
  TaskQueue::Timer watch_end_;
  TaskQueue::Timer probe_timer_{Deadline::max(), 0};
};

}  // namespace farpoint::detail
