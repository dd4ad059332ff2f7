#pragma once

#include <map>
#include <set>

#include "transfer/initiator/send_queue.hpp"

namespace farpoint::detail {

/// The grants that a link uses on the paths that pass the owner by. Before its first transfer under
/// one, the link claims it. From then on the owner's revocation waits until the link has released
/// it. Guarded by the node's lock.
class Claims {
 public:
  Claims(LinkBase& link, Lanes& lanes, PathEvents& events)
      : link_(link), lanes_(lanes), events_(events) {}

  /// Claims the grant of a transfer that has to wait for something else first.
  void prepare(const Operation& operation);
  /// Returns whether a transfer may move its blocks. If not, it is dispatched or aborted later.
  bool admit(Operation& operation);
  /// Called when a transfer no longer touches its segment.
  void leave(Operation& operation);

  // These take the owner's `claimed` and `revoke_grant` frames.
  void answered(Control claimed);
  void revoke(std::uint64_t grant, std::uint32_t handle);

  /// Acts on those frames, and releases the revoked grants that no transfer uses any more.
  void run() {
    if (!changed_.empty()) settle_changed();
  }

 private:
  /// The id and the value of a `claim` frame. An empty transfer only asks whether the grant holds,
  /// and that answer is not kept.
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  struct Claim {
    bool answered = false;
    bool revoked = false;
    errc refusal{};
    OperationQueue waiting;
    std::set<Operation*> running;
    std::set<Operation*> stopping;  // These are aborted, and something still holds them.
  };

  static Key key_of(const Operation& operation);
  Claim& claim(Key key);
  void note_change(Key key);
  void settle_changed();
  bool settle(Key key);

  LinkBase& link_;
  Lanes& lanes_;
  PathEvents& events_;
  std::map<Key, Claim> claims_;
  std::set<Key> changed_;
  TurnBudget budget_{link_.node().loop, link_};
};

/// The error of a transfer whose grant the owner has refused with that code.
Error grant_error(const LinkBase& link, std::uint64_t grant, errc code);

}  // namespace farpoint::detail
