#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "farpoint/rendezvous/store.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// This process's Place, host name and pid.
Place current_place();
Peer describe_process(std::string name, std::uint64_t incarnation, std::string metadata);

/// A node's whole use of its store: its name, its records under a lease that heals, look-ups,
/// membership and barriers.
///
/// Thread-safe. Calls return at once unless they say otherwise, so they may be made under the
/// engine's lock. Callbacks run on the directory's own threads with none of its locks held, never
/// inside the call that gave them, and not after the destructor has returned.
class Directory {
 public:
  using Failure = std::optional<Error>;
  /// Names a pending call for `forget`.
  using Ticket = std::uint64_t;

  struct Options {
    Duration lease;
    Duration timeout;                     // For claiming the name.
    std::vector<std::string> interfaces;  // Where other hosts may ask whether this node lives.
    std::function<void(PeerEvent)> on_peer_event;
  };

  /// Blocks until the name is claimed, taking it from a dead holder. Throws `name_taken`, or the
  /// store's failure.
  Directory(std::shared_ptr<Store> store, NodeInfo self, Options options);
  /// Blocks briefly to leave the job.
  ~Directory();

  std::string url() const;

  /// Replaces this node's record.
  void republish(NodeInfo self);

  /// Writes or replaces the segment's record and keeps it there. `attempted`, if given, is called
  /// after the first attempt, and without one while the store is known to be down.
  void publish(SegmentInfo segment, std::function<void(Failure)> attempted);
  /// Erases it, in order with `publish`. `attempted` as there.
  void retract(std::string segment, std::function<void(Failure)> attempted);

  /// Calls `seen` with the node's record as soon as it is read, and again whenever it changes,
  /// until `forget`. No record and no failure means that there is none. A failure is `bad_record`
  /// or the store's, and the watch goes on after it. The first call costs one `get`; a store
  /// watch starts only when that finds nothing, or after `keep_watching`.
  Ticket find_node(std::string name, std::function<void(std::optional<NodeInfo>, Failure)> seen);
  void keep_watching(Ticket ticket);

  /// One read. A store that is down, or takes over a second, counts as having no record, so the
  /// only failure is `bad_record`.
  void find_segment(std::string node, std::string segment,
                    std::function<void(std::optional<SegmentInfo>, Failure)> found);

  /// `done` is called once, unless forgotten first. Forgetting takes this node's arrival back.
  Ticket barrier(std::string name, std::size_t members, Duration timeout,
                 std::function<void(Failure)> done);

  /// A callback that is already running may still finish.
  void forget(Ticket ticket);

  /// Blocks. The other live nodes, by name.
  std::vector<Peer> peers();
  /// Starts `on_peer_event`.
  void watch_peers();
  /// A link to that incarnation broke: look now whether it is dead.
  void suspect(std::string name, std::uint64_t incarnation);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace farpoint::detail
