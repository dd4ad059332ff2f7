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
      store_(open_store(settings.options.rendezvous, {.token = settings.options.token})),
      engine_(std::move(settings.self), std::move(settings.engine)),
      directory_(std::make_unique<Directory>(
          store_, engine_.self(),
          Directory::Options{.lease = settings.options.lease.value_or(Duration()),
                             .timeout = engine_.timeout(),
                             .on_peer_event =
                                 [this](PeerEvent event) {
                                   const Reactor::Change change(reactor(), Reactor::Then::leave);
                                   engine_.inbox().deliver(std::move(event));
                                 }})),
      connector_(engine_, *directory_) {
  const auto republish = [this](const NodeInfo& self,
                                const std::vector<std::shared_ptr<Export>>& segments) {
    directory_->republish(self);
    for (const auto& segment : segments) {
      if (segment->listed()) directory_->publish(segment->info, nullptr);
    }
  };
  const auto suspect = [this](const Hello& peer) {
    directory_->suspect(peer.incarnation, Suspicion::connection_ended);
  };
  engine_.observe({.rebuilt = republish, .vanished = suspect});
}

NodeCore::~NodeCore() {
  // End the links first, because their callbacks use the connector and the directory.
  engine_.shut_down();
  directory_.reset();
  if (server_) await_barrier_members(*store_);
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
