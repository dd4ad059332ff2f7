#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "base/backoff.hpp"
#include "global/layout.hpp"

namespace farpoint::global::detail {

/// A member as it was when it joined. A restarted node of the same name is not a member.
struct MemberInfo {
  std::string name;
  /// These two are empty for the local member.
  Endpoint ep{};
  RemoteSegment segment{};
};

/// Counts this member's threads that share each lock, since a lock word has one bit per member.
class SharedLockCounts {
 public:
  /// Call this before setting the bit. It waits while another thread is clearing that bit.
  void enter(Address word);
  /// Returns true if the caller was the last, and so must clear the bit and then call `cleared`.
  bool leave(Address word);
  void cleared(Address word);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Address, std::size_t> counts_;  // A count is zero while its bit is being cleared.
};

/// The state that a Space and its Handles share.
class SpaceCore {
 public:
  SpaceCore(Node node, std::string space_name, Layout space_layout, Segment segment,
            std::vector<MemberInfo> infos);

  Member members() const { return static_cast<Member>(infos_.size()); }
  const MemberInfo& info(Member member) const { return infos_[member - 1]; }
  std::byte* memory() const { return segment_.bytes().data(); }
  /// Returns text such as `member 2 ("node") of space "heap"`.
  std::string describe(Member member) const;

  /// Returns a new Endpoint on the link that the join used, or a failed one if that link is gone.
  Endpoint connect(Member member) const;
  /// Returns true if the member is known to have died or left. Repeated calls drive the check.
  bool gone(Member member);

  const std::string name;
  const Layout layout;
  const Member self;
  SharedLockCounts shared_locks;

 private:
  struct Liveness {
    Request<std::uint64_t> ping;
    Deadline next_ping{};
    Deadline next_probe{};
    bool gone = false;
  };

  bool in_job(Member member) const;

  const Node node_;
  const Segment segment_;
  const std::vector<MemberInfo> infos_;
  std::mutex mutex_;
  std::vector<Liveness> liveness_;
};

/// Polls until `attempt` returns a value. Each delay is used several times, starting with zero,
/// because a lock stays unused for as long as its first waiter sleeps.
template <class Attempt>
auto poll_until(Attempt attempt) {
  Backoff backoff(std::chrono::microseconds(10), std::chrono::microseconds(500));
  for (Duration delay{};; delay = backoff.next()) {
    for (int i = 0; i < 8; ++i, std::this_thread::sleep_for(delay)) {
      if (const auto result = attempt()) return *result;
    }
  }
}

/// Throws unless `name` is a valid name for a space or a root.
void check_name(std::string_view kind, std::string_view name);

}  // namespace farpoint::global::detail
