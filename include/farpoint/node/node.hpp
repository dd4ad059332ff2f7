#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "farpoint/node/endpoint.hpp"
#include "farpoint/transfer/stats.hpp"

namespace farpoint {
namespace detail {
class NodeCore;
}

/// A named member of a job. Its own thread serves its segments to peers, so the program need not
/// drive progress.
///
/// A Node is a thread-safe handle. The node lives until its last handle is gone, including the
/// Endpoints, segments, Memory objects and requests made from it. It then lets posted operations
/// finish, tells its peers and leaves the store. A child of `fork` must not use it.
class FARPOINT_API Node {
 public:
  /// Listens for links, and claims the node's name in the store, if there is one. Throws
  /// `name_taken` if a live node has that name.
  explicit Node(const NodeOptions& options = {});

  /// Returns this node's identity, as its peers see it.
  const Peer& self() const;

  /// Allocates a segment of zeroed, page-aligned memory, which peers on this host can map. This and
  /// the next two calls throw `name_taken` if the node already has a segment of that name.
  Segment allocate(std::string_view name, std::size_t size,
                   const SegmentOptions& options = {}) const;
  /// Makes a segment of the caller's memory, which must stay valid until `withdraw` has succeeded
  /// or the last Segment handle is destroyed. `SegmentOptions::keep_alive` can own it instead.
  Segment expose(std::string_view name, std::span<std::byte> bytes,
                 const SegmentOptions& options = {}) const;
  /// Maps a whole file as a segment, so peers' writes change the file. Nobody may shorten the file
  /// while it is mapped.
  Segment expose_file(std::string_view name, const std::filesystem::path& file,
                      const SegmentOptions& options = {}) const;
  /// Registers a local buffer for transfers. That is optional for host memory, but device memory
  /// must be registered or exposed before a transfer uses it.
  Memory register_memory(std::span<std::byte> bytes, const MemoryOptions& options = {}) const;

  /// Returns one line of text with which another node can reach this one, with or without a store.
  /// It holds this node's key, so whoever has it can reach the node's segments.
  std::string card() const;
  /// Takes another node's `card`, so that `connect` finds that node by its name. Throws
  /// `bad_record` if the card is damaged.
  Peer introduce(std::string_view card) const;

  /// Yields a new Endpoint to the node `name`, and reuses the link to it if that still works. The
  /// request waits for the peer to join the job, and fails with `not_found` if it has not done so
  /// by the timeout. `name` may also be `HOST:PORT`, if both nodes have the same `token`.
  Request<Endpoint> connect(std::string_view name, const OperationOptions& options = {}) const;
  /// Ends the links to and from the node `name`, and fails the operations that are pending on them.
  /// Once the request has succeeded, nothing that the peer posted earlier can still arrive here. If
  /// the peer has just restarted, and this node has not connected to its successor, the successor's
  /// link is spared.
  Request<> disconnect(std::string_view name, const OperationOptions& options = {}) const;
  /// The same for exactly one incarnation, as `Endpoint::peer` or a `PeerEvent` gives it.
  Request<> disconnect(const Peer& peer, const OperationOptions& options = {}) const;
  /// Flushes every Endpoint that has pending operations or an unreported failure. A failure that
  /// this reports is also reported by that Endpoint's own next flush.
  Request<> flush(const OperationOptions& options = {}) const;

  /// Yields the oldest unread notification from any peer. The request has no timeout.
  Request<Notification> next_notification() const;
  /// Receives the oldest matching message into host memory, which is borrowed until the request has
  /// ended. It waits for a message without a timeout. If the message is longer than `into`, the
  /// request fails with `truncated` and the message stays queued.
  Request<Message> recv(TagFilter filter, std::span<std::byte> into) const;
  Request<Message> recv(std::uint64_t tag, std::span<std::byte> into) const {
    return recv(TagFilter{.tag = tag}, into);
  }
  /// Describes the message that `recv` would receive now, and leaves it queued. It never blocks.
  std::optional<Message> probe(TagFilter filter) const;
  std::optional<Message> probe(std::uint64_t tag) const { return probe(TagFilter{.tag = tag}); }

  /// Returns the job's other nodes, sorted by name. It blocks while it reads the store. Without a
  /// store, this and the next two calls give `unsupported`.
  std::vector<Peer> peers() const;
  /// Yields the next event of a peer joining, leaving or being lost. The first call starts watching
  /// the job, and the nodes that are already in it are reported as `joined`.
  Request<PeerEvent> next_peer_event() const;
  /// The request ends when `members` nodes, including this one, have reached the barrier `name`.
  /// The name can then be used again. It fails with `peer_lost` if a node of the job is lost
  /// meanwhile.
  Request<> barrier(std::string_view name, std::size_t members,
                    const OperationOptions& options = {}) const;

  /// Returns the node's traffic counters by peer, rail and path. It holds the node's lock while it
  /// copies them.
  Stats stats() const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::NodeCore> handle_;
};

}  // namespace farpoint
