#include "membership/directory.hpp"

#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "membership/barriers.hpp"
#include "membership/keys.hpp"
#include "membership/lookups.hpp"
#include "membership/names.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// How long leaving may take, and how long when the store is known to be down.
constexpr Duration leave_patience = 1500ms;
constexpr Duration outage_patience = 250ms;

void check(const NodeInfo& self, const Directory::Options& options) {
  check_name("node", self.peer.name);
  if (self.peer.metadata.size() > limits::metadata_size) {
    throw make_error(errc::too_large, "metadata of {} bytes is past the limit of {}",
                     self.peer.metadata.size(), limits::metadata_size);
  }
  if (options.lease <= 0s) throw make_error(errc::invalid_argument, "a lease must be positive");
}

// Shared with the threads, any of which may be the last to let go.
struct Services {
  Services(std::shared_ptr<Store> store, NodeInfo self, Directory::Options& options)
      : context(std::move(store), self, options.lease, options.interfaces),
        keeper(context, std::move(self)),
        membership(context, keeper, std::move(options.on_peer_event), [this] { barriers.nudge(); }),
        lookups(context, keeper, membership),
        barriers(context, keeper, membership) {}

  DirectoryContext context;
  Keeper keeper;
  Membership membership;
  Lookups lookups;
  Barriers barriers;
  std::atomic<Directory::Ticket> tickets = 0;
};

}  // namespace

struct Directory::Parts {
  std::shared_ptr<Services> services;
};

Directory::Directory(std::shared_ptr<Store> store, NodeInfo self, Options options)
    : parts_(std::make_unique<Parts>()) {
  check(self, options);
  parts_->services = std::make_shared<Services>(std::move(store), std::move(self), options);
  parts_->services->context.crew.work_for(parts_->services);
  parts_->services->keeper.start(options.timeout);
}

Directory::~Directory() {
  Services& services = *parts_->services;
  services.context.crew.stop();
  services.context.crew.dismiss(
      deadline_after(services.keeper.failing() ? outage_patience : leave_patience));
  // Only now, or a probe could find the node dead before its tombstone is written.
  services.context.beacon.close();
}

std::string Directory::url() const { return parts_->services->context.store->url(); }

void Directory::republish(NodeInfo self) { parts_->services->keeper.republish(std::move(self)); }

void Directory::publish(SegmentInfo segment, std::function<void(Failure)> attempted) {
  const auto shared = std::make_shared<const SegmentInfo>(std::move(segment));
  parts_->services->keeper.set_segment(shared->name, shared, std::move(attempted));
}

void Directory::retract(std::string segment, std::function<void(Failure)> attempted) {
  parts_->services->keeper.set_segment(segment, nullptr, std::move(attempted));
}

Directory::Ticket Directory::find_node(std::string name,
                                       std::function<void(std::optional<NodeInfo>, Failure)> seen) {
  const Ticket ticket = ++parts_->services->tickets;
  parts_->services->lookups.find_node(ticket, name, std::move(seen));
  return ticket;
}

void Directory::keep_watching(Ticket ticket) { parts_->services->lookups.keep_watching(ticket); }

void Directory::find_segment(std::string node, std::string segment,
                             std::function<void(std::optional<SegmentInfo>, Failure)> found) {
  parts_->services->lookups.find_segment(keys::segment(node, segment), std::move(found));
}

Directory::Ticket Directory::barrier(std::string name, std::size_t members, Duration timeout,
                                     std::function<void(Failure)> done) {
  const Ticket ticket = ++parts_->services->tickets;
  parts_->services->barriers.enter(ticket, name, members, timeout, std::move(done));
  return ticket;
}

void Directory::forget(Ticket ticket) {
  parts_->services->lookups.forget(ticket);
  parts_->services->barriers.forget(ticket);
}

std::vector<Peer> Directory::peers() { return parts_->services->membership.peers(); }

void Directory::watch_peers() { parts_->services->membership.start_events(); }

void Directory::suspect(std::string /*name*/, std::uint64_t incarnation) {
  parts_->services->membership.suspect(incarnation);
}

}  // namespace farpoint::detail
