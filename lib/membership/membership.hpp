#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "membership/keeper.hpp"
#include "membership/watch.hpp"

namespace farpoint::detail {

/// Who else is in the job. The store says who joined and who left; only a probe, or silence past a
/// lease, says who is lost. docs/membership.md gives the rules.
class Membership {
 public:
  /// The times of one barrier call.
  struct Wait {
    Deadline start;
    Deadline horizon;  // Losses that were noticed earlier are old news.
  };

  /// `on_loss` is called when `loss_since` may have a new answer.
  Membership(DirectoryContext& context, Keeper& keeper, std::function<void(PeerEvent)> on_event,
             std::function<void()> on_loss);

  std::vector<Peer> peers();
  void start_events();
  /// Takes note of a record that a look-up has read.
  void introduce(const NodeRecord& node);
  void suspect(std::uint64_t incarnation);

  /// Between these, members are watched and probed, and their losses kept.
  void begin_vigil();
  void end_vigil();
  /// A node whose loss dooms a barrier of `members`.
  std::optional<Peer> loss_since(Wait wait, std::size_t members);

 private:
  struct Member {
    Peer peer;
    Presence presence;
    Duration lease{};
    Deadline listed_at{};  // When its record was last seen.
    Deadline probed_at{};
    Deadline alive_at{};  // When it was last known to live; zero for never.
    Deadline suspected_at{};
    Deadline due{};  // Its next probe.
    unsigned silences = 0;
    bool listed = true;
    bool watched = false;    // The running watch has listed it, so no tombstone is missed.
    bool newcomer = false;   // It joined while events were reported.
    bool returned = false;   // Listed again after its end was reported, so it has no events.
    bool announced = false;  // As joined.
    bool ending = false;     // Gone; its tombstone is being looked for.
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

  // membership.cpp: what the store says.
  void start_watch();
  void on_sight(std::uint64_t watch, const PrefixWatch::Sight& sight);
  void absorb(const PrefixWatch::Sight& sight);
  std::uint64_t absorb_entry(const Store::Entry& entry);
  Member* admit(const NodeRecord& node);
  void announce(Member& member);
  void announce_joined();
  void end(std::uint64_t incarnation, std::optional<PeerEvent::Kind> how);

  // patrol.cpp: what probes say.
  void plan_patrol(Deadline when);
  void patrol();
  void probe_members(std::unique_lock<std::mutex>& lock, const std::vector<Presence>& presences);
  void judge(Member& member, Liveness liveness, Deadline asked);
  Deadline next_probe(const Member& member) const;
  void look_for_tombstone(std::uint64_t incarnation);

  DirectoryContext& context_;
  Keeper& keeper_;
  const std::function<void(PeerEvent)> on_event_;
  const std::function<void()> on_loss_;

  std::mutex mutex_;
  std::map<std::uint64_t, Member> members_;  // By incarnation.
  std::unordered_set<std::uint64_t> ended_;
  std::deque<std::uint64_t> ended_order_;
  std::unordered_map<std::string, Parsed> parsed_;  // By key, so that a record is parsed once.
  std::deque<Loss> losses_;
  std::optional<Store::Revision> own_revision_;
  Deadline shaken_at_;  // The last sign that the store was down or lost its data.

  std::unique_ptr<PrefixWatch> watch_;
  std::uint64_t watches_started_ = 0;
  bool watch_has_listed_ = false;
  std::optional<Deadline> events_since_;
  bool events_flowing_ = false;  // Those who were there at the start have been listed.
  std::size_t vigils_ = 0;
  Strand::Timer watch_end_;
  Strand::Timer patrol_{Deadline::max(), 0};
};

}  // namespace farpoint::detail
