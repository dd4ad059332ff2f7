#pragma once

// One of this node's segments, and its grants.

#include <functional>
#include <map>
#include <set>

#include "base/system.hpp"
#include "transfer/memory/region_list.hpp"
#include "transfer/progress/list.hpp"
#include "transfer/progress/timed_request.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

struct Export;
class Importer;

/// One grant of this node. Guarded by the node's lock.
struct GrantState {
  /// Whether no transfer under it can touch the segment, now or later.
  bool released() const { return revoked && claimants.empty() && device_jobs == 0; }
  /// Whether revoking it concerns nobody.
  bool unused() const { return claimants.empty() && carriers.empty() && waiters.empty(); }

  std::uint64_t id = 0;
  Export* segment = nullptr;  // Null once it is revoked.
  bool revoked = false;
  std::uint64_t landed = 0;
  /// The links that use it on the mapped or direct path, each with its handle for the segment.
  std::set<std::pair<Importer*, std::uint32_t>> claimants;
  /// The links that have carried frames under it. Some may be gone, so these are only compared.
  std::set<const Importer*> carriers;
  /// It lives for as long as a connection has still to send from the segment under this grant.
  std::weak_ptr<void> sending;
  unsigned device_jobs = 0;
  /// The requests of `Grant::landed`, by the count that each waits for.
  std::multimap<std::uint64_t, std::shared_ptr<TimedRequest<void>>> waiters;
  Deadline last_landing;
  std::vector<std::function<void()>> when_released;
  Hook<GrantState> in_segment;
};

using GrantList = List<GrantState, &GrantState::in_segment>;

/// What Exports needs of an incoming link that has opened segments.
class Importer {
 public:
  virtual const Peer& peer() const = 0;
  /// Asks the initiator to stop using a segment. It answers through `Exports::remove_importer`.
  virtual void revoke(std::uint32_t handle) = 0;
  /// Asks the initiator to release a grant that it has claimed.
  virtual void revoke_grant(std::uint64_t id, std::uint32_t handle) = 0;
  /// Makes sure that no frame under a revoked grant reads or writes the segment after this call.
  virtual void stop_carrying(const GrantState& grant, const Export& segment) = 0;
  /// Tells the initiator that the segment of its open `id` is there now, so that it asks again.
  virtual void tell_published(std::uint64_t id) = 0;
  /// Stops applying frames. The lanes stay open for up to `linger`, so that the initiator gets its
  /// last acknowledgements. Segments that it may have mapped are held until it closes the link.
  virtual void end(std::string why, Duration linger) = 0;

 protected:
  ~Importer() = default;
};

/// One of this node's segments.
struct Export {
  bool listed() const { return !hidden && !unlisted && !withdrawn; }
  /// Whether no peer or rail can touch its memory, now or later.
  bool released() const { return withdrawn && importers.empty() && !registering; }

  /// Whether a peer on this host can reach it without its link.
  bool mappable() const {
    return !given_up && std::ranges::any_of(info.regions(), [](const RegionInfo& region) {
      return region.arena_offset != 0 || region.cuda_ipc;
    });
  }

  SegmentInfo info;
  Fd file;  // Set if the memory is a mapping of it, which must be touched through a FileAccess.
  std::shared_ptr<void> backing;  // May run the program's code, so never free it under the lock.
  std::shared_ptr<const RegionList> regions;  // Null once it is released.
  bool hidden = false;
  bool unlisted = false;
  bool withdrawn = false;
  bool registering = false;  // A thread is registering its memory without the lock.
  bool given_up = false;     // The program has waited long enough for its importers.
  bool orphaned = false;     // The program has dropped its Segment.
  std::map<Importer*, std::uint32_t, std::less<>> importers;  // Each link's handle for it.
  GrantList grants;                                           // Those that have not been revoked.
  std::vector<std::function<void()>> when_released;
};

}  // namespace farpoint::detail
