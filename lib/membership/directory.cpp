#include "membership/directory.hpp"

#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "membership/barriers.hpp"
#include "membership/dial_requests.hpp"
#include "membership/keys.hpp"
#include "membership/lookups.hpp"
#include "membership/names.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// How long `leave` waits for the store: normally, and when the store is known to be down.
constexpr Duration leave_timeout = 1500ms;
constexpr Duration leave_timeout_in_outage = 250ms;

void check(const NodeInfo& self, const Directory::Options& options) {
  check_name("node", self.peer.name);
  if (self.peer.metadata.size() > limits::metadata_size) {
    throw make_error(errc::too_large, "metadata of {} bytes is past the limit of {}",
                     self.peer.metadata.size(), limits::metadata_size);
  }
  if (options.lease <= 0s) throw make_error(errc::invalid_argument, "a lease must be positive");
}

}  // namespace

// The threads share ownership of this, because a detached one may outlive the Directory.
struct Directory::Services {
  Services(std::shared_ptr<Store> store, NodeInfo self, Directory::Options& options)
      : timeout(options.timeout),
        context(std::move(store), self, options.lease),
        publisher(context, std::move(self),
                  std::bind_front(&DialRequests::receive, &dial_requests)),
        membership(context, publisher, std::move(options.on_peer_event),
                   [this] { barriers.wake_all(); }),
        lookups(context, publisher, membership),
        barriers(context, publisher, membership),
        dial_requests(context, publisher, membership, std::move(options.on_dial_request)) {}

  void end(Duration longest_wait) {
    context.threads.stop();
    context.threads.join_until(deadline_after(std::min(longest_wait, timeout)));
    // Close the socket last, or a peer could find the node dead before its tombstone is written.
    context.presence.close();
  }

  const Duration timeout;
  DirectoryContext context;
  RecordPublisher publisher;
  Membership membership;
  Lookups lookups;
  Barriers barriers;
  DialRequests dial_requests;
  std::atomic<Ticket> tickets = 0;
};

Directory::Directory(std::shared_ptr<Store> store, NodeInfo self, Options options) {
  check(self, options);
  services_ = std::make_shared<Services>(std::move(store), std::move(self), options);
  services_->context.threads.set_owner(services_);
  try {
    // With these two running, no later call has to start a thread to report that it failed.
    services_->context.timers.start();
    services_->context.reader.start();
    services_->publisher.start(options.timeout);
  } catch (...) {
    services_->end(leave_timeout_in_outage);
    throw;
  }
}

void Directory::leave() {
  if (std::exchange(left_, true)) return;
  services_->end(services_->publisher.failing() ? leave_timeout_in_outage : leave_timeout);
}

std::string Directory::url() const { return services_->context.store->url(); }

void Directory::republish(NodeInfo self) {
  services_->context.presence.set_addresses(self.addresses);
  services_->publisher.republish(std::move(self));
}

void Directory::publish(SegmentInfo segment, std::function<void(Failure)> attempted) {
  const std::string& node = services_->context.name;
  const auto shared = std::make_shared<const SegmentInfo>(std::move(segment));
  services_->publisher.set_record(
      keys::segment(node, shared->name), [&node, shared] { return encode_segment(node, *shared); },
      std::move(attempted));
}

void Directory::retract(std::string segment, std::function<void(Failure)> attempted) {
  services_->publisher.set_record(keys::segment(services_->context.name, segment), nullptr,
                                  std::move(attempted));
}

Directory::Ticket Directory::find_node(std::string name,
                                       std::function<void(std::optional<NodeInfo>, Failure)> seen) {
  const Ticket ticket = ++services_->tickets;
  services_->lookups.find_node(ticket, name, std::move(seen));
  return ticket;
}

void Directory::keep_watching(Ticket ticket) { services_->lookups.keep_watching(ticket); }

void Directory::find_segment(std::string node, std::string segment,
                             std::function<void(std::optional<SegmentInfo>, Failure)> found) {
  services_->lookups.find_segment(keys::segment(node, segment), std::move(found));
}

Directory::Ticket Directory::barrier(std::string name, std::size_t members, Duration timeout,
                                     std::function<void(Failure)> done) {
  const Ticket ticket = ++services_->tickets;
  services_->barriers.enter(ticket, name, members, timeout, std::move(done));
  return ticket;
}

Directory::Ticket Directory::ask_to_dial(std::uint64_t incarnation) {
  const Ticket ticket = ++services_->tickets;
  services_->dial_requests.ask(ticket, incarnation);
  return ticket;
}

void Directory::forget(Ticket ticket) {
  services_->dial_requests.forget(ticket);
  services_->lookups.forget(ticket);
  services_->barriers.forget(ticket);
}

std::vector<Peer> Directory::peers() { return services_->membership.peers(); }

void Directory::watch_peers() { services_->membership.start_events(); }

void Directory::suspect(std::uint64_t incarnation, Suspicion why) {
  services_->membership.suspect(incarnation, why);
}

}  // namespace farpoint::detail
