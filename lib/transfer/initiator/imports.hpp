#pragma once

#include "transfer/initiator/link_meters.hpp"

namespace farpoint::detail {

/// The segments that a link has opened, and the opens that are still pending.
class Imports {
 public:
  using Opened = std::function<void(std::shared_ptr<Import>, std::optional<Error>)>;

  Imports(LinkBase& link, Lanes& lanes, LinkMeters& meters)
      : link_(link), lanes_(lanes), meters_(meters) {}

  /// Begins an open, which `ask` continues once the store has been read.
  std::uint64_t begin(std::string name, Opened opened);
  void ask(std::uint64_t id, std::optional<SegmentInfo> stored);
  /// Sends the opens that have waited for the link to choose its transport.
  void ask_waiting();
  void forget(std::uint64_t id) { opens_.erase(id); }
  /// Returns the error for an open that has timed out. If the owner is silent, the link fails too.
  Error expire(std::uint64_t id, Duration timeout);
  bool awaits_answer() const { return unanswered_ != 0; }

  // These handle the owner's `opened`, `published`, `keys` and `revoke` frames.
  void opened(std::uint64_t id, std::uint32_t handle, std::string_view record);
  void ask_again();
  void rekey(std::uint32_t handle, std::vector<RailKey> keys);
  void revoke(std::uint32_t handle);

  /// Adds the traffic through the mappings to the link's counters.
  void collect();
  /// Sends `revoked` for each withdrawn segment that this node no longer accesses.
  void confirm_revocations();
  void fail(const Error& error);
  /// After `fail`, whether every thread has left the mappings.
  bool drained() const;
  void clear();

 private:
  struct Open {
    enum class Stage { reading, awaiting_transport, asked, absent };
    std::string name;
    Opened opened;
    Stage stage = Stage::reading;
    bool was_absent = false;
    std::optional<SegmentInfo> stored;
  };
  struct Revocation {
    std::shared_ptr<Import> import;
    std::uint64_t serial;  // Only what was sent before this can touch the segment.
  };

  void send(std::uint64_t id, Open& open);
  std::shared_ptr<Import> add_import(std::uint32_t handle, SegmentInfo segment);

  LinkBase& link_;
  Lanes& lanes_;
  LinkMeters& meters_;
  std::uint64_t last_id_ = 0;
  std::size_t unanswered_ = 0;
  bool awaiting_transport_ = false;
  std::map<std::uint64_t, Open> opens_;
  std::unordered_map<std::uint32_t, std::shared_ptr<Import>> imports_;
  std::vector<Revocation> revocations_;
};

}  // namespace farpoint::detail
