#include "node/core.hpp"

#include "membership/listing.hpp"
#include "node/settings.hpp"
#include "rendezvous/embed.hpp"

namespace farpoint::detail {

std::shared_ptr<NodeCore> NodeCore::make(const NodeOptions& options) {
  // The threads that UCX starts inherit this mask.
  const SignalBlock signals;
  return {new NodeCore(Settings(options)), [](NodeCore* core) {
            if (!core->reactor().forked()) delete core;
          }};
}

NodeCore::NodeCore(Settings settings)
    : self_(settings.self.peer),
      server_(settings.options.serve
                  ? embed_server(settings.options.rendezvous, settings.options.token,
                                 settings.options.insecure)
                  : nullptr),
      store_(settings.has_store
                 ? open_store(settings.options.rendezvous, {.token = settings.options.token})
                 : nullptr),
      engine_(std::move(settings.self), std::move(settings.engine)) {
  NodeInfo record;
  {
    const Reactor::Lock lock(reactor());
    record = engine_.self();
  }
  const auto on_peer_event = [this](PeerEvent event) {
    const Reactor::Change change(reactor(), Reactor::Then::leave);
    engine_.inbox().deliver(std::move(event));
  };
  const auto on_dial_request = [this](const NodeInfo& caller) {
    const Reactor::Change change(reactor(), Reactor::Then::leave);
    connector_.dial_back(caller);
  };
  if (store_) {
    directory_ = std::make_unique<Directory>(
        store_, record,
        Directory::Options{.lease = settings.options.lease.value_or(Duration()),
                           .timeout = engine_.timeout(),
                           .on_peer_event = on_peer_event,
                           .on_dial_request = on_dial_request});
  }
  const auto republish = [this](const NodeInfo& self,
                                const std::vector<std::shared_ptr<Export>>& segments) {
    if (!directory_) return;
    directory_->republish(self);
    for (const auto& segment : segments) {
      if (segment->listed()) directory_->publish(segment->info, nullptr);
    }
  };
  engine_.follow_network(record, republish);
  const Reactor::Lock lock(reactor());
  connector_.start(directory_.get());
}

NodeCore::~NodeCore() {
  // End the links first, because their callbacks use the connector and the directory.
  engine_.shut_down();
  {
    const Reactor::Lock lock(reactor());
    connector_.stop();
  }
  directory_.reset();
  if (server_) await_barrier_members(*store_);
}

Directory& NodeCore::directory(std::string_view what) {
  if (directory_) return *directory_;
  throw make_error(
      errc::unsupported,
      "{} needs a store, and this node's `rendezvous` is \"none\"; give it a store's URL", what);
}

std::vector<Domain> NodeCore::domains() {
  const Reactor::Lock lock(reactor());
  return engine_.domains();
}

std::shared_ptr<Region> NodeCore::make_region(std::span<std::byte> bytes,
                                              const std::string& location, Access access) {
  const std::vector<Domain> all = domains();
  auto region = std::make_shared<Region>(bytes, location, access, all);
  for (const Domain& domain : all) {
    if (domain.does_rma || region->on_device()) region->registration(domain);
  }
  device_ranges_.add(region);
  return region;
}

std::shared_ptr<NodeCore> node_or_throw(const std::weak_ptr<NodeCore>& core) {
  auto node = core.lock();
  if (!node)
    throw Error(errc::cancelled,
                "the node has ended; keep a handle of it until its continuations have run");
  return node;
}

}  // namespace farpoint::detail
