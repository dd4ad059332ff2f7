#include "base/format.hpp"
#include "base/text.hpp"
#include "membership/names.hpp"
#include "node/core.hpp"

namespace farpoint {
namespace detail {
namespace {

struct ConnectRequest final : TimedRequest<Endpoint> {
  ConnectRequest(EventLoop& loop, const std::shared_ptr<NodeCore>& node)
      : TimedRequest(loop), core(node) {}
  Slot<Endpoint> get() const override {
    return Handles::wrap<Endpoint>(
        std::make_shared<EndpointHandle>(EndpointHandle{node_or_throw(core), endpoint}));
  }

  std::weak_ptr<NodeCore> core;
  std::shared_ptr<EndpointState> endpoint;
};

/// Calls `begin` with a new request under the node's lock. An Error that it throws fails it.
template <class T, class Kind = TimedRequest<T>, class Begin, class... Args>
Request<T> start(const std::shared_ptr<NodeCore>& core, Begin begin, const Args&... args) {
  return within_memory([&] {
    const Reactor::Change change(core->reactor());
    const auto request = core->engine().make_request<Kind>(args...);
    try {
      core->require_open();
      begin(request);
    } catch (const Error& error) {
      request->end(error);
    }
    return make_request<T>(core, core->reactor(), request);
  });
}

/// Calls `receive` with the inbox under the node's lock, and returns the request that it makes.
template <class T, class Receive>
Request<T> from_inbox(const std::shared_ptr<NodeCore>& core, Receive receive) {
  return within_memory([&] {
    const Reactor::Change change(core->reactor());
    if (core->reactor().closed()) return refused<T>(core);
    return make_request<T>(core, core->reactor(), receive(core->engine().inbox()));
  });
}

/// `whom` is a name or a Peer.
Request<> disconnect(const std::shared_ptr<NodeCore>& core, const auto& whom,
                     const std::string& name, const OperationOptions& options) {
  return start<void>(core, [&](const std::shared_ptr<TimedRequest<void>>& request) {
    check_name("node", name);
    const Duration timeout = core->timeout(options.timeout);
    const auto links = core->connector().disconnect(whom);
    const auto left = std::make_shared<std::size_t>(links.size());
    for (const auto& link : links) {
      link->end("it has disconnected from this node",
                std::min<Duration>(timeout / 2, std::chrono::milliseconds(200)));
      link->when_gone([request, left] {
        if (--*left == 0) request->end();
      });
    }
    request->begin(timeout, [name, timeout] {
      return make_error(
          errc::timed_out,
          "{} has not let go of this node's shared memory within {}; it may be stopped",
          quote(name), format_duration(timeout));
    });
    if (links.empty()) request->end();
  });
}

}  // namespace
}  // namespace detail

using detail::Handles;
using detail::NodeCore;
using detail::Reactor;

Node::Node(const NodeOptions& options) : handle_(NodeCore::make(options)) {}

const Peer& Node::self() const { return Handles::of(*this).self(); }

Request<Endpoint> Node::connect(std::string_view name, const OperationOptions& options) const {
  NodeCore& core = Handles::of(*this);
  const auto begin = [&](const std::shared_ptr<detail::ConnectRequest>& request) {
    detail::check_name("node", name);
    const std::string peer(name);
    const auto connected = [&core, request](const std::shared_ptr<detail::Link>& link,
                                            const std::optional<Error>& error) {
      if (link) request->endpoint = core.engine().initiator().make_endpoint(link);
      request->end(error);
    };
    if (const auto link = core.connector().link_to(peer)) {
      connected(link, std::nullopt);
      return;
    }
    const detail::NameWait wait = core.name_wait(options.timeout);
    const Duration timeout = wait.timeout;
    request->begin(
        timeout, [&core, peer, timeout] { return core.connector().timeout_error(peer, timeout); });
    const std::uint64_t waiter = core.connector().connect(peer, wait.if_absent, connected);
    request->on_end = [&core, peer, waiter] { core.connector().forget(peer, waiter); };
  };
  return detail::start<Endpoint, detail::ConnectRequest>(handle_, begin, handle_);
}

Request<> Node::disconnect(std::string_view name, const OperationOptions& options) const {
  Handles::of(*this);
  return detail::disconnect(handle_, std::string(name), std::string(name), options);
}

Request<> Node::disconnect(const Peer& peer, const OperationOptions& options) const {
  Handles::of(*this);
  return detail::disconnect(handle_, peer, peer.name, options);
}

std::string Node::card() const {
  NodeCore& core = Handles::of(*this);
  const Reactor::Lock lock(core.reactor());
  core.require_open();
  return detail::encode_card(core.engine().self());
}

Peer Node::introduce(std::string_view card) const {
  NodeCore& core = Handles::of(*this);
  detail::NodeInfo node = detail::decode_card(card);
  Peer peer = node.peer;
  if (peer.name == core.self().name && peer.incarnation != core.self().incarnation) {
    throw make_error(errc::name_taken,
                     "the card is that of another node {}, which is this node's own name",
                     quote(peer.name));
  }
  const Reactor::Change change(core.reactor(), Reactor::Then::leave);
  core.require_open();
  core.connector().introduce(std::move(node));
  return peer;
}

Request<> Node::flush(const OperationOptions& options) const {
  NodeCore& core = Handles::of(*this);
  const Reactor::Change change(core.reactor());
  if (core.reactor().closed()) return detail::refused<void>(handle_);
  return make_request(handle_, core.reactor(),
                      core.engine().initiator().flush(core.timeout(options.timeout)));
}

Request<Notification> Node::next_notification() const {
  Handles::of(*this);
  return detail::from_inbox<Notification>(handle_,
                                          [](auto& inbox) { return inbox.next_notification(); });
}

Request<Message> Node::recv(TagFilter filter, std::span<std::byte> into) const {
  NodeCore& core = Handles::of(*this);
  if (core.device_ranges().find(into)) {
    return detail::start<Message>(handle_, [](const auto& /*request*/) {
      throw Error(errc::unsupported,
                  "a message cannot be received into device memory; use put or get");
    });
  }
  return detail::from_inbox<Message>(
      handle_, [&](auto& inbox) { return inbox.receive(filter.tag, filter.mask, into); });
}

std::optional<Message> Node::probe(TagFilter filter) const {
  NodeCore& core = Handles::of(*this);
  core.reactor().poll();
  const Reactor::Lock lock(core.reactor());
  core.require_open();
  return core.engine().inbox().probe(filter.tag, filter.mask);
}

std::vector<Peer> Node::peers() const {
  return within_memory([&] { return Handles::of(*this).share_directory("`peers`")->peers(); });
}

Request<PeerEvent> Node::next_peer_event() const {
  NodeCore& core = Handles::of(*this);
  std::shared_ptr<detail::Directory> directory;
  try {
    directory = core.share_directory("`next_peer_event`");
  } catch (const Error& error) {
    return detail::start<PeerEvent>(handle_, [&](const auto& request) { request->end(error); });
  }
  directory->watch_peers();
  return detail::from_inbox<PeerEvent>(handle_,
                                       [](auto& inbox) { return inbox.next_peer_event(); });
}

Request<> Node::barrier(std::string_view name, std::size_t members,
                        const OperationOptions& options) const {
  NodeCore& core = Handles::of(*this);
  return detail::start<void>(
      handle_, [&](const std::shared_ptr<detail::TimedRequest<void>>& request) {
        detail::check_name("barrier", name);
        // The directory applies the timeout, because only it sees other members arrive.
        const auto ticket = core.directory("a barrier")
                                .barrier(std::string(name), members, core.timeout(options.timeout),
                                         completion_callback(core.reactor(), request));
        request->begin(Duration::max(), {});
        request->on_end = [&core, ticket] { core.directory().forget(ticket); };
      });
}

Request<> Node::close(const OperationOptions& options) const {
  NodeCore& core = Handles::of(*this);
  const Reactor::Change change(core.reactor());
  // The engine does not know this request, since it cancels those that it knows.
  const auto request = std::make_shared<detail::TimedRequest<void>>(core.reactor());
  try {
    core.close(request, core.timeout(options.timeout));
  } catch (const Error& error) {
    request->end(error);
  }
  return detail::make_request<void>(handle_, core.reactor(), request);
}

}  // namespace farpoint
