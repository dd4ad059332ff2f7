#pragma once

#include "transfer/initiator/link.hpp"

namespace farpoint::detail {

/// What the copies of one Endpoint handle share with the operations posted on it.
struct EndpointState : EndpointOrder {
  explicit EndpointState(std::shared_ptr<Link> its_link) : link(std::move(its_link)) {}

  const std::shared_ptr<Link> link;
};

/// A node's outgoing links and its Endpoints. Guarded by the node's lock.
class Initiator {
 public:
  explicit Initiator(NodeContext& node) : node_(node) {}

  /// Starts a link to the node at the other end. `secret` lets it dial more connections, and
  /// `changed` is that of `Link::connect`.
  std::shared_ptr<Link> make_link(std::shared_ptr<Connection> connection, Secret secret,
                                  const std::function<void(Link&)>& changed);
  std::shared_ptr<EndpointState> make_endpoint(std::shared_ptr<Link> link);
  /// Flushes every Endpoint that has work or a failure outstanding.
  std::shared_ptr<Result<void>> flush(Duration timeout);
  /// Closes every Endpoint. The result ends when their operations have, and leaves each failure for
  /// its request or the log.
  std::shared_ptr<Result<void>> close_endpoints();
  /// The links that have not closed yet, by epoch.
  const auto& links() const { return links_; }

 private:
  NodeContext& node_;
  std::uint64_t last_serial_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<Link>> links_;
  WeakList<EndpointState> endpoints_;
};

}  // namespace farpoint::detail
