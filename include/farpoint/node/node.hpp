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

/// A named member of a job. It serves its segments with no further call.
///
/// It ends with its last handle, counting those of its children and their requests: it lets
/// posted operations finish, tells its peers and leaves the store. It does not survive `fork`.
class FARPOINT_API Node {
 public:
  /// Claims the name in the store. Throws `name_taken` if a live node has it.
  explicit Node(const NodeOptions& options = {});

  /// This node as its peers see it.
  const Peer& self() const;

  /// Zeroed, page-aligned memory that peers on this host can map.
  Segment allocate(std::string_view name, std::size_t size,
                   const SegmentOptions& options = {}) const;
  /// Borrows `bytes`.
  Segment expose(std::string_view name, std::span<std::byte> bytes,
                 const SegmentOptions& options = {}) const;
  /// Maps the whole file; peers' writes change it. Nobody may shorten it meanwhile.
  Segment expose_file(std::string_view name, const std::filesystem::path& file,
                      const SegmentOptions& options = {}) const;
  /// Device memory must be registered or exposed before a transfer names it.
  Memory register_memory(std::span<std::byte> bytes, const MemoryOptions& options = {}) const;

  /// A new Endpoint, on the healthy link to that node if there is one. It waits for the peer to
  /// appear, and gives `not_found` at the deadline.
  Request<Endpoint> connect(std::string_view name, const OperationOptions& options = {}) const;
  /// Ends the links to and from that node, failing what is pending on them. After success nothing
  /// that the peer posted before can still land here.
  Request<> disconnect(std::string_view name, const OperationOptions& options = {}) const;
  /// `Endpoint::flush` for every Endpoint with work or a failure outstanding. It reports their
  /// failures without taking them away from their own next flush.
  Request<> flush(const OperationOptions& options = {}) const;

  Request<Notification> next_notification() const;
  /// A message that is too long for `into` gives `truncated`, and stays for the next `recv`.
  Request<Message> recv(TagFilter filter, std::span<std::byte> into) const;
  Request<Message> recv(std::uint64_t tag, std::span<std::byte> into) const {
    return recv(TagFilter{.tag = tag}, into);
  }
  /// The message that `recv` would take now. Never blocks.
  std::optional<Message> probe(TagFilter filter) const;
  std::optional<Message> probe(std::uint64_t tag) const { return probe(TagFilter{.tag = tag}); }

  /// The other nodes of the job, by name. It asks the store, and so blocks.
  std::vector<Peer> peers() const;
  /// The first call starts watching, and reports the nodes that are there as joined.
  Request<PeerEvent> next_peer_event() const;
  /// Ends when `members` nodes, this one included, have reached the barrier `name`, which can then
  /// be used again. It gives `peer_lost` if a node of the job is lost meanwhile.
  Request<> barrier(std::string_view name, std::size_t members,
                    const OperationOptions& options = {}) const;

  /// What it has moved, by peer, rail and path. It holds the node's lock while it copies that.
  Stats stats() const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::NodeCore> handle_;
};

}  // namespace farpoint
