#pragma once

#include <set>

#include "base/fork.hpp"
#include "global/member_links.hpp"

namespace farpoint::global::detail {

/// One handle's reads of blocks that may be cached. Only its own thread adds to them.
struct ReadCounts {
  static void add(std::atomic<std::uint64_t>& count) {
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  std::atomic<std::uint64_t> hits = 0;
  std::atomic<std::uint64_t> misses = 0;
};

/// The state that a Space and its Handles share.
class SpaceCore {
 public:
  SpaceCore(const Node& node, const SpaceOptions& options, Layout space_layout, Segment segment,
            std::vector<MemberInfo> infos);

  Member members() const { return static_cast<Member>(descriptions_.size()); }
  /// Returns text such as `member 2 ("node") of space "heap"`.
  const std::string& describe(Member member) const { return descriptions_[member - 1]; }

  void add_handle(const ReadCounts& counts);
  void remove_handle(const ReadCounts& counts);
  SpaceStats stats() const;

  /// Whether this is a child of `fork`, where the memory and the locks are still the parent's.
  bool forked() const { return fork_generation() != generation_; }
  void refuse_if_forked() const {
    if (forked()) throw inherited_error("space");
  }

  const std::string name;
  const Layout layout;
  const Member self;
  std::byte* const memory;
  /// The members whose heaps this one did not map when it joined.
  const std::uint64_t far_members;

 private:
  const unsigned generation_ = fork_generation();
  const Segment segment_;
  const std::vector<std::string> descriptions_;
  mutable std::mutex mutex_;
  std::set<const ReadCounts*> handles_;
  SpaceStats of_ended_handles_;

 public:
  MemberLinks links;  // It is last, so that it stops serving before the segment goes.
};

/// Polls until `attempt` returns a value, with pauses that start at zero.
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
