#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include "global/layout.hpp"

namespace farpoint::global::detail {

/// A member as it was when it joined. A later node of the same name is a stranger.
struct Seat {
  std::string name;
  /// Empty for this member.
  Endpoint ep{};
  RemoteSegment segment{};
};

/// A lock word has one shared bit for each member, so a member counts its own threads here.
class Sharers {
 public:
  /// Call it before setting the bit. It waits while another thread is clearing that bit.
  void enter(Address word);
  /// Whether the caller was the last, and so must clear the bit and then call `cleared`.
  bool leave(Address word);
  void cleared(Address word);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Address, std::size_t> counts_;  // Zero while the bit is being cleared.
};

/// What a Space and its handles share.
class SpaceCore {
 public:
  SpaceCore(Node node, std::string space_name, Layout space_layout, Segment segment,
            std::vector<Seat> seats);

  Member members() const { return static_cast<Member>(seats_.size()); }
  const Seat& seat(Member member) const { return seats_[member - 1]; }
  std::byte* memory() const { return segment_.bytes().data(); }
  /// `member 2 ("node") of space "heap"`.
  std::string describe(Member member) const;

  /// A new order of operations on the link of joining, or a failed Endpoint.
  Endpoint connect(Member member) const;
  /// Whether the member is known to have died or left. Asking again and again finds out.
  bool gone(Member member);

  const std::string name;
  const Layout layout;
  const Member self;
  Sharers sharers;

 private:
  struct Pulse {
    Request<std::uint64_t> ping;
    Deadline next_ping{};
    Deadline next_probe{};
    bool gone = false;
  };

  bool listed(Member member) const;

  const Node node_;
  const Segment segment_;
  const std::vector<Seat> seats_;
  std::mutex mutex_;
  std::vector<Pulse> pulses_;
};

/// The pauses of one who polls memory: none at first, and then growing.
class Backoff {
 public:
  void pause();

 private:
  unsigned pauses_ = 0;
};

/// Throws unless `name` can name a space or a root.
void check_name(std::string_view kind, std::string_view name);

}  // namespace farpoint::global::detail
