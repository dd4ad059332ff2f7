#include "transfer/initiator/initiator.hpp"

namespace farpoint::detail {
namespace {

/// The request of Node::flush, which ends when its part on each Endpoint has.
struct NodeFlush final : Result<void> {
  explicit NodeFlush(EventLoop& its_loop) : loop(its_loop) { posted = loop.now(); }
  ~NodeFlush() override {
    if (first_failure && (!observed || error->code() != first_failure->code()))
      log_unreported(*first_failure);
  }
  void cancel() override { loop.fail(*this, Error(errc::cancelled, "the flush was cancelled")); }
  void part_ended(const std::optional<Error>& failure) {
    if (!first_failure) first_failure = failure;
    if (--parts != 0 || done()) return;
    error = first_failure;
    loop.finish(*this);
  }

  EventLoop& loop;
  std::size_t parts = 1;
  std::optional<Error> first_failure;
};

struct NodeFlushPart final : OperationOf<void> {
  using OperationOf::OperationOf;
  void on_finish() override { whole->part_ended(kind() == Kind::fence ? std::nullopt : error()); }

  std::shared_ptr<NodeFlush> whole;
};

void post_part(const std::shared_ptr<NodeFlush>& whole,
               const std::shared_ptr<EndpointState>& endpoint, Operation::Kind kind,
               Duration timeout) {
  Pipeline& pipeline = endpoint->link->pipeline();
  const auto part = std::make_shared<NodeFlushPart>(pipeline, kind, timeout);
  part->whole = whole;
  ++whole->parts;
  pipeline.post(*part, part, endpoint);
}

}  // namespace

std::shared_ptr<Link> Initiator::make_link(std::shared_ptr<Connection> connection, Secret secret,
                                           const std::function<void(Link&)>& changed) {
  auto link = std::make_shared<Link>(node_, connection->peer,
                                     [this](const Link& closed) { links_.erase(closed.epoch()); });
  link->connect({std::move(connection), std::move(secret), ++last_serial_},
                [changed, &link = *link] { changed(link); });
  return links_[link->epoch()] = link;
}

std::shared_ptr<EndpointState> Initiator::make_endpoint(std::shared_ptr<Link> link) {
  auto endpoint = std::make_shared<EndpointState>(std::move(link));
  endpoints_.add(endpoint);
  return endpoint;
}

std::shared_ptr<Result<void>> Initiator::flush(Duration timeout) {
  const auto whole = std::make_shared<NodeFlush>(node_.loop);
  for (const auto& endpoint : endpoints_.alive()) {
    if (endpoint->needs_node_flush())
      post_part(whole, endpoint, Operation::Kind::node_flush, timeout);
  }
  whole->part_ended(std::nullopt);
  return whole;
}

std::shared_ptr<Result<void>> Initiator::close_endpoints() {
  const auto whole = std::make_shared<NodeFlush>(node_.loop);
  for (const auto& endpoint : endpoints_.alive()) {
    // A fence waits as a flush does, but reports nothing.
    if (endpoint->needs_node_flush())
      post_part(whole, endpoint, Operation::Kind::fence, Duration::max());
    endpoint->close();
  }
  whole->part_ended(std::nullopt);
  return whole;
}

}  // namespace farpoint::detail
