#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "farpoint/rendezvous/store.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// Returns this process's boot id and namespaces.
Place current_place();
Peer describe_process(std::string name, std::uint64_t incarnation, std::string metadata);

/// Why a node may have died.
enum class Suspicion {
  unanswered,  // It could not be dialled, or has gone silent.
  /// Its side closed or reset an authenticated connection without announcing it. If its addresses
  /// then refuse a probe, it counts as dead.
  connection_ended,
};

/// Everything that a node does with the rendezvous store: it claims the node's name, keeps its
/// records published, looks up other nodes, tracks which of them are alive, and runs barriers.
///
/// It is thread-safe. Calls do not block unless they say so, and may be made under the node's lock.
/// Callbacks run on the directory's threads with none of its locks held. They never run inside the
/// call that took them, or after the destructor has returned.
class Directory {
 public:
  using Failure = std::optional<Error>;
  /// Identifies a pending call for `forget`.
  using Ticket = std::uint64_t;

  struct Options {
    Duration lease;
    Duration timeout;  // How long claiming the name, and leaving, may take.
    std::function<void(PeerEvent)> on_peer_event{};
    /// Called with the record of each node that asks this one to dial it, at every renewal of the
    /// lease for as long as the request stands.
    std::function<void(NodeInfo caller)> on_dial_request{};
  };

  /// Blocks until it has claimed the node's name, which it takes over from a dead holder. Throws
  /// `name_taken`, `resource_limit`, or the store's error. The node's listener should already
  /// answer greetings: that is how a restarted node finds that its predecessor's advertised address
  /// now leads to itself.
  Directory(std::shared_ptr<Store> store, NodeInfo self, Options options);
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory() { leave(); }

  /// Blocks briefly to leave the job. No callback runs afterwards. Only the first call counts.
  void leave();

  std::string url() const;

  /// Replaces this node's record.
  void republish(NodeInfo self);

  /// Writes or replaces the segment's record, and writes it again if the store loses it.
  /// `attempted` may be null. It is called after the first attempt, or at once if the store is
  /// known to be down.
  void publish(SegmentInfo segment, std::function<void(Failure)> attempted);
  /// Erases the segment's record, in order with `publish`, and calls `attempted` in the same way.
  void retract(std::string segment, std::function<void(Failure)> attempted);

  /// Calls `seen` with the record of the node `name`, or with nothing if there is none, or with
  /// `bad_record` or the store's error. If that first read finds no usable record, or after
  /// `keep_watching`, it also watches the store and calls `seen` on every change until `forget`.
  Ticket find_node(std::string name, std::function<void(std::optional<NodeInfo>, Failure)> seen);
  void keep_watching(Ticket ticket);

  /// Reads a segment's record once. If the store is down or takes over a second, it reports no
  /// record, so the only failure is `bad_record`.
  void find_segment(std::string node, std::string segment,
                    std::function<void(std::optional<SegmentInfo>, Failure)> found);

  /// Enters a barrier and calls `done` once. `forget` leaves the barrier without calling it.
  Ticket barrier(std::string name, std::size_t members, Duration timeout,
                 std::function<void(Failure)> done);

  /// Asks that node, through the store, to dial this one. The request stands until `forget`.
  Ticket ask_to_dial(std::uint64_t incarnation);

  /// Cancels a call. A callback that is already running may still finish.
  void forget(Ticket ticket);

  /// Returns the other live nodes, sorted by name. It blocks on the store.
  std::vector<Peer> peers();
  /// Starts the calls of `on_peer_event`, or throws `resource_limit`.
  void watch_peers();
  /// Probes a peer now, because a link to it has broken.
  void suspect(std::uint64_t incarnation, Suspicion why);

 private:
  struct Services;
  std::shared_ptr<Services> services_;
  bool left_ = false;
};

}  // namespace farpoint::detail
