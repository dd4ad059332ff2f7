#pragma once

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/context/node_context.hpp"
#include "transfer/shm/arena.hpp"

namespace farpoint::detail {

struct Lane;

/// All that the parts of a Link know of it: who its peer is, whether it has failed, and how to have
/// it run. Guarded by the node's lock, except for its identity and `alive`.
class LinkBase : public Actor {
 public:
  NodeContext& node() const { return node_; }
  const NodeInfo& peer_info() const { return peer_; }
  const Peer& peer() const { return peer_.peer; }
  /// The peer's name, quoted for a message.
  std::string name() const { return quote(peer().name); }
  /// A random number, which is also the id of its first lane.
  std::uint64_t epoch() const { return epoch_; }
  /// The owner's shared memory, if it is on this host.
  const std::shared_ptr<PeerArena>& arena() const { return arena_; }

  Deadline now() const { return loop_.now(); }
  void schedule() { loop_.schedule(*this); }
  void wake_at(Deadline when) { loop_.set_timer(*this, when); }

  const std::optional<Error>& failure() const { return failure_; }
  bool alive() const {
    return !failed_.load(std::memory_order_acquire) && (!arena_ || arena_->owner_lives());
  }
  /// Like `alive`, but it also fails the link if the owner is on this host and has died.
  bool check_alive() {
    if (!failure_ && !alive()) fail(Error(errc::peer_lost, "its process has ended"));
    return !failure_;
  }
  // These are the `on_payload` and `on_frame` of each lane.
  virtual void locate_payload(Lane& lane, const Frame& frame, Pieces& pieces) = 0;
  virtual void receive(Lane& lane, const Frame& frame) = 0;
  /// Fails the link and all of its operations. None ends during this call, so any part may make it.
  virtual void fail(const Error& why) = 0;

 protected:
  LinkBase(NodeContext& node, NodeInfo peer)
      : node_(node), loop_(node.loop), peer_(std::move(peer)) {}

  void set_arena(Fd file) { arena_ = std::make_shared<PeerArena>(std::move(file)); }
  void set_failure(const Error& error) {
    failure_ = error;
    failed_ = true;
  }

 private:
  NodeContext& node_;
  EventLoop& loop_;
  const NodeInfo peer_;
  const std::uint64_t epoch_ = random_id();
  std::shared_ptr<PeerArena> arena_;
  std::optional<Error> failure_;
  std::atomic<bool> failed_ = false;
};

}  // namespace farpoint::detail
