#include "node/core.hpp"

#include "membership/listing.hpp"
#include "node/settings.hpp"
#include "rendezvous/embed.hpp"

namespace farpoint::detail {

std::shared_ptr<NodeCore> NodeCore::make(const NodeOptions& options) {
  return within_memory([&] {
    const device::OwnLibraries libraries;
    return std::shared_ptr<NodeCore>(new NodeCore(Settings(options)), [](NodeCore* core) {
      // A child has none of the node's threads to wait for, and its links are the parent's.
      if (core->reactor().forked()) return;
      const UseReserve reserve;
      delete core;
    });
  });
}

NodeCore::NodeCore(Settings settings)
    : self_(settings.self.peer),
      has_store_(settings.has_store),
      interrupted_(settings.options.interrupted),
      server_(settings.options.serve
                  ? embed_server(settings.options.rendezvous, settings.options.token,
                                 settings.options.insecure, settings.engine.timeout)
                  : nullptr),
      store_(settings.has_store ? open_store(settings.options.rendezvous,
                                             {.token = settings.options.token,
                                              .timeout = std::min(StoreOptions().timeout,
                                                                  settings.engine.timeout)})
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
    directory_ = std::make_shared<Directory>(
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
  if (closer_.joinable()) {
    closer_.join();
  } else {
    end({});
  }
}

std::optional<Error> NodeCore::end(Duration patience) {
  // End the links first, because their callbacks use the connector and the directory.
  std::optional<Error> failure = engine_.shut_down(patience);
  std::shared_ptr<Directory> directory;
  {
    const Reactor::Lock lock(reactor());
    connector_.stop();
    directory = std::move(directory_);
  }
  if (directory) directory->leave();
  directory.reset();
  if (server_) await_barrier_members(*store_);
  return failure;
}

void NodeCore::close(std::shared_ptr<TimedRequest<void>> request, Duration timeout) {
  if (has_closed_) return request->end(close_failure_);
  if (!closer_.joinable()) {
    closer_ = start_thread("fp-close", [this, timeout] { finish_closing(timeout); });
    reactor().set_closed();
    engine_.begin_shut_down();
  }
  request->begin(Duration::max(), {});
  close_requests_.push_back(std::move(request));
}

void NodeCore::finish_closing(Duration timeout) {
  std::optional<Error> failure = end(timeout);
  engine_.stop();
  store_.reset();
  server_.reset();
  const Reactor::Change change(reactor());
  has_closed_ = true;
  close_failure_ = std::move(failure);
  for (const auto& request : std::exchange(close_requests_, {})) request->end(close_failure_);
  for (const auto& queue : queues_.alive()) queue->close();
  reactor().callbacks().retire();
}

Directory& NodeCore::directory(std::string_view what) {
  if (directory_) return *directory_;
  throw make_error(
      errc::unsupported,
      "{} needs a store, and this node's `rendezvous` is \"none\"; give it a store's URL", what);
}

std::shared_ptr<Directory> NodeCore::share_directory(std::string_view what) {
  const Reactor::Lock lock(reactor());
  require_open();
  directory(what);
  return directory_;
}

std::shared_ptr<Completions> NodeCore::make_completions() {
  auto completions =
      std::make_shared<Completions>([this](bool expected) { reactor().expect_sleeper(expected); });
  const Reactor::Lock lock(reactor());
  require_open();
  queues_.add(completions);
  return completions;
}

std::vector<Domain> NodeCore::domains() {
  const Reactor::Lock lock(reactor());
  require_open();
  return engine_.domains();
}

std::shared_ptr<RegionList> NodeCore::make_regions(std::span<const std::span<std::byte>> regions,
                                                   const std::string& location, Access access) {
  const std::vector<Domain> all = domains();
  auto list = std::make_shared<RegionList>();
  for (const std::span<std::byte> bytes : regions) {
    auto region = std::make_shared<Region>(bytes, location, access, all);
    for (const Domain& domain : all) {
      if (domain.does_rma || region->on_device()) region->registration(domain);
    }
    if (region->gpu() >= 0) {
      const Reactor::Lock lock(reactor());
      engine_.note_gpu_registration(*region);
    }
    list->add(std::move(region));
  }
  device_ranges_.add(list->all);
  return list;
}

std::shared_ptr<NodeCore> node_or_throw(const std::weak_ptr<NodeCore>& core) {
  auto node = core.lock();
  if (!node)
    throw Error(errc::cancelled,
                "the node has ended; keep a handle of it until its continuations have run");
  return node;
}

}  // namespace farpoint::detail
