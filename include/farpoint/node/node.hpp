#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "farpoint/node/endpoint.hpp"
#include "farpoint/node/queue.hpp"
#include "farpoint/transfer/stats.hpp"

namespace farpoint {
namespace detail {
class NodeCore;
}

/// Several buffers, such as a `std::vector<std::span<std::byte>>`.
template <class T>
concept Regions = std::convertible_to<const T&, std::span<const std::span<std::byte>>>;

/// A named member of a job. Its own thread serves its segments to peers, so the program need not
/// drive progress.
///
/// A Node is a thread-safe handle. The node lives until `close`, or until its last handle is gone,
/// including the Endpoints, segments, Memory objects, queues and requests made from it. It then
/// lets posted operations finish, tells its peers and leaves the store. A child of `fork` must not
/// use it.
class FARPOINT_API Node {
 public:
  /// Listens for links, and claims the node's name in the store, if there is one. Throws
  /// `name_taken` if a live node has that name.
  explicit Node(const NodeOptions& options = {});

  /// Returns this node's identity, as its peers see it.
  const Peer& self() const;

  /// Allocates a segment of zeroed, page-aligned memory, which peers on this host can map. This and
  /// the next two calls throw `name_taken` if the node already has a segment of that name.
  [[nodiscard]] Segment allocate(std::string_view name, std::size_t size,
                                 const SegmentOptions& options = {}) const;
  /// The same with one region for each size. Each region is page-aligned.
  [[nodiscard]] Segment allocate(std::string_view name, std::span<const std::size_t> sizes,
                                 const SegmentOptions& options = {}) const;
  /// Makes a segment of the caller's memory, which must stay valid until `withdraw` has succeeded
  /// or the last Segment handle is destroyed. `SegmentOptions::keep_alive` can own it instead.
  [[nodiscard]] Segment expose(std::string_view name, std::span<std::byte> bytes,
                               const SegmentOptions& options = {}) const;
  /// The same for many buffers, which peers open as one segment.
  [[nodiscard]] Segment expose(std::string_view name, const Regions auto& regions,
                               const SegmentOptions& options = {}) const {
    return expose_regions(name, regions, options);
  }
  /// Maps a whole file as a segment, so peers' writes change the file. If the file is shortened or
  /// its disk is full, a peer's access fails. Your own access through `bytes` raises SIGBUS then.
  [[nodiscard]] Segment expose_file(std::string_view name, const std::filesystem::path& file,
                                    const SegmentOptions& options = {}) const;
  /// Registers a local buffer for transfers. That is optional, except for ROCm memory. A NIC
  /// reaches CUDA memory only if it is registered or exposed, and it is staged otherwise.
  [[nodiscard]] Memory register_memory(std::span<std::byte> bytes,
                                       const MemoryOptions& options = {}) const;
  [[nodiscard]] Memory register_memory(const Regions auto& regions,
                                       const MemoryOptions& options = {}) const {
    return register_regions(regions, options);
  }

  /// Returns one line of text with which another node can reach this one, with or without a store.
  /// It holds this node's key, so whoever has it can reach the node's segments.
  std::string card() const;
  /// Takes another node's `card`, so that `connect` finds that node by its name. Throws
  /// `bad_record` if the card is damaged.
  Peer introduce(std::string_view card) const;

  /// Yields a new Endpoint to the node `name`, and reuses the link to it if that still works. The
  /// request waits for the peer to join the job, and fails with `not_found` if it has not done so
  /// by the timeout. `name` may also be `HOST:PORT`, if both nodes have the same `token`.
  ///
  /// With a timeout of zero it does not wait for the peer to join: it fails with `not_found` once
  /// the store has said that there is no such node. The answers may take the node's timeout.
  [[nodiscard]] Request<Endpoint> connect(std::string_view name,
                                          const OperationOptions& options = {}) const;
  /// Ends the links to and from the node `name`, and fails the operations that are pending on them.
  /// Once the request has succeeded, nothing that the peer posted earlier can still arrive here. If
  /// the peer has just restarted, and this node has not connected to its successor, the successor's
  /// link is spared.
  [[nodiscard]] Request<> disconnect(std::string_view name,
                                     const OperationOptions& options = {}) const;
  /// The same for exactly one incarnation, as `Endpoint::peer` or a `PeerEvent` gives it.
  [[nodiscard]] Request<> disconnect(const Peer& peer, const OperationOptions& options = {}) const;
  /// Flushes every Endpoint that has pending operations or an unreported failure. A failure that
  /// this reports is also reported by that Endpoint's own next flush.
  [[nodiscard]] Request<> flush(const OperationOptions& options = {}) const;

  /// Makes an empty completion queue.
  [[nodiscard]] Queue queue() const;

  /// Takes up to `most` of the unread notifications, oldest first. It may drive progress, but never
  /// blocks. A pending `next_notification` gets a notification first.
  [[nodiscard]] std::vector<Notification> notifications(std::size_t most = SIZE_MAX) const;
  /// Returns a descriptor for epoll that is readable exactly while notifications are unread, and
  /// from `close` on. It lasts as long as the node's last handle, so neither read nor close it.
  [[nodiscard]] int notification_fd() const;
  /// Yields the oldest unread notification from any peer. The request has no timeout.
  [[nodiscard]] Request<Notification> next_notification() const;
  /// Receives the oldest matching message into host memory, which is borrowed until the request has
  /// ended. It waits for a message without a timeout. If the message is longer than `into`, the
  /// request fails with `truncated` and the message stays queued.
  [[nodiscard]] Request<Message> recv(TagFilter filter, std::span<std::byte> into) const;
  [[nodiscard]] Request<Message> recv(std::uint64_t tag, std::span<std::byte> into) const {
    return recv(TagFilter{.tag = tag}, into);
  }
  /// Describes the message that `recv` would receive now, and leaves it queued. It never blocks.
  [[nodiscard]] std::optional<Message> probe(TagFilter filter) const;
  [[nodiscard]] std::optional<Message> probe(std::uint64_t tag) const {
    return probe(TagFilter{.tag = tag});
  }

  /// Returns the job's other nodes, sorted by name. It blocks while it reads the store. Without a
  /// store, this and the next two calls give `unsupported`.
  std::vector<Peer> peers() const;
  /// Yields the next event of a peer joining, leaving or being lost. The first call starts watching
  /// the job, and the nodes that are already in it are reported as `joined`.
  [[nodiscard]] Request<PeerEvent> next_peer_event() const;
  /// The request ends when `members` nodes, including this one, have reached the barrier `name`.
  /// The name can then be used again. It fails with `peer_lost` if a node of the job is lost
  /// meanwhile.
  [[nodiscard]] Request<> barrier(std::string_view name, std::size_t members,
                                  const OperationOptions& options = {}) const;

  /// Returns the node's traffic counters by peer, rail and path. It holds the node's lock while it
  /// copies them.
  Stats stats() const;

  /// Ends the node, whoever holds a handle of it. From this call on, calls on its handles give
  /// `closed`, and so do the requests that only wait. Posted operations finish within their
  /// deadlines. When the request has ended, the peers have been told, the name and the ports are
  /// free, and after success no peer touches the node's memory. It fails with `timed_out` if a peer
  /// that has mapped a segment does not answer, but the node has ended all the same.
  ///
  /// It may be called again, and from a continuation. A Segment's bytes stay valid, and a Queue
  /// still returns its completions.
  [[nodiscard]] Request<> close(const OperationOptions& options = {}) const;

 private:
  friend detail::Handles;
  Segment expose_regions(std::string_view name, std::span<const std::span<std::byte>> regions,
                         const SegmentOptions& options) const;
  Memory register_regions(std::span<const std::span<std::byte>> regions,
                          const MemoryOptions& options) const;

  std::shared_ptr<detail::NodeCore> handle_;
};

}  // namespace farpoint
