#pragma once

#include <deque>

#include "transfer/initiator/link_meters.hpp"

namespace farpoint::detail {

/// What `connect` and `open` do about a name that is not there.
enum class IfAbsent { wait, fail };

/// The segments that a link has opened, and the opens that are still pending.
class Imports {
 public:
  /// When the last copy of the pointer that this gets is gone, the segment is released at its
  /// owner.
  using Opened = std::function<void(std::shared_ptr<ImportedSegment>, std::optional<Error>)>;

  Imports(LinkBase& link, Lanes& lanes, LinkMeters& meters)
      : link_(link), lanes_(lanes), meters_(meters) {}

  /// Begins an open, which `ask` continues once the store has been read.
  std::uint64_t begin(std::string name, Opened opened, IfAbsent if_absent = IfAbsent::wait);
  void ask(std::uint64_t id, std::optional<SegmentInfo> stored);
  /// Sends the opens that have waited for the link to choose its transport.
  void ask_waiting();
  void forget(std::uint64_t id);
  /// Returns the error for an open that has timed out. If the owner is silent, the link fails too.
  Error expire(std::uint64_t id, Duration timeout);
  bool awaits_answer() const { return unanswered_ != 0; }

  // These handle the owner's `opened`, `published`, `keys` and `revoke` frames.
  void opened(std::uint64_t id, std::uint32_t handle, std::string_view record);
  void ask_again(std::uint64_t id);
  void rekey(std::uint32_t handle, SegmentInfo segment);
  void revoke(std::uint32_t handle);

  /// Adds the traffic through the mappings to the link's counters.
  void collect();
  /// Sends `revoked` for each withdrawn or dropped segment that this node no longer accesses.
  void confirm_revocations();
  bool has_revocations() const { return !revocations_.empty(); }

  // These are the steps after the link has failed. Those that return false must be called again.
  /// Lets no more threads into the mappings.
  void close();
  bool fail_opens();
  /// Whether every thread has left the mappings.
  bool drained();
  /// Unmaps them.
  bool clear();

 private:
  struct Open {
    enum class Stage { reading, awaiting_transport, asked, absent };
    std::string name;
    Opened opened;
    IfAbsent if_absent;
    Stage stage = Stage::reading;
    bool was_absent = false;
    std::optional<SegmentInfo> stored;
  };
  struct Revocation {
    std::uint32_t handle;
    std::shared_ptr<ImportedSegment> segment;  // Null if this side does not have it open.
    std::uint64_t serial = 0;                  // Only what was sent before this can touch it.
    std::uint64_t opens = 0;                   // The value of its `revoked` frame.

    std::span<Import> regions() const { return segment ? segment->regions : std::span<Import>(); }
  };

  void send(std::uint64_t id, Open& open);
  std::shared_ptr<ImportedSegment> add_segment(std::uint32_t handle, SegmentInfo info);
  void open_region(Import& import) const;
  std::shared_ptr<ImportedSegment> use(const std::shared_ptr<ImportedSegment>& segment);
  void release_unused(std::uint32_t handle);
  void map(Import& import) const;
  void unmap(const Revocation& revocation);
  bool has_let_go(const Revocation& revocation);

  LinkBase& link_;
  Lanes& lanes_;
  LinkMeters& meters_;
  std::uint64_t last_id_ = 0;
  std::size_t unanswered_ = 0;
  std::deque<std::uint64_t> awaiting_transport_;
  std::map<std::uint64_t, Open> opens_;
  std::unordered_map<std::uint32_t, std::shared_ptr<ImportedSegment>> imports_;
  std::deque<Revocation> revocations_;  // They are confirmed in this order.
  std::size_t drained_ = 0;             // How many of them `drained` has found empty.
  TurnBudget budget_{link_.node().loop, link_};
};

}  // namespace farpoint::detail
