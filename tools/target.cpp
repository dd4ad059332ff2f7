#include "target.hpp"

#include <algorithm>
#include <thread>

#include "base/network.hpp"
#include "base/system.hpp"
#include "membership/directory.hpp"
#include "membership/keys.hpp"
#include "membership/names.hpp"
#include "membership/records.hpp"
#include "node/settings.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::tools {
namespace {

bool is_address(const std::string& peer) {
  return parse_host_ports(peer).value_or(HostPorts{}).port != 0;
}

NodeOptions for_reaching(const std::string& peer, const VisitOptions& options) {
  detail::check_name("node", peer);
  if (!has_store(options.node) && !is_address(peer)) {
    throw make_error(errc::invalid_argument,
                     "without a store, nothing knows the name {}; give the node's HOST:PORT, as in "
                     "10.0.0.2:7400 or [2001:db8::2]:7400",
                     quote(peer));
  }
  require_store_or_token(options.node);
  NodeOptions own = options.node;
  if (!options.join && has_store(own)) {
    own.rendezvous = "none";
    // Under a member's name from FARPOINT_NAME, the peer would take this node for its successor.
    own.name = fmt::format("visitor-{:012x}", random_id() >> 16U);
  }
  return for_dialling(own);
}

/// Connects a node that has no store to `peer`, whose record it reads from the job's store.
class Visit {
 public:
  Visit(const Node& node, const NodeOptions& options, std::string peer)
      : node_(node),
        options_(detail::with_defaults(options)),
        peer_(std::move(peer)),
        by_address_(is_address(peer_) && !options_.token.empty()) {}

  Endpoint connect() {
    const Deadline deadline = deadline_after(*options_.timeout);
    Request<Endpoint> connecting;
    // The store is read again while connecting, because the peer may start late or restart.
    for (bool first = true;; first = false) {
      try {
        read_record();
      } catch (const Error& error) {
        const bool outage = error.code() == errc::unreachable || error.code() == errc::timed_out;
        if (!by_address_ && (first || !outage)) throw;
        store_failure_ = error;
      }
      if (!connecting.valid() && (record_ || by_address_)) connecting = node_.connect(peer_);
      if (connecting.valid()) {
        if (connecting.wait_for(std::chrono::milliseconds(200))) return endpoint_of(connecting);
      } else if (Clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      } else {
        throw store_failure_.value_or(make_error(
            errc::not_found,
            "no node {} appeared at {} within {}; start it with the same rendezvous URL, or see "
            "who is there with `farpoint ls`{}",
            quote(peer_), store_->url(), format_duration(*options_.timeout),
            is_address(peer_) ? "; to connect by address, set FARPOINT_TOKEN" : ""));
      }
    }
  }

 private:
  void read_record() {
    if (!store_) {
      // An address needs no store, but it may also be a node's name, so the store gets a second.
      const Duration patience = by_address_ ? std::chrono::seconds(1) : StoreOptions().timeout;
      store_ = open_store(options_.rendezvous, {.timeout = std::min(patience, *options_.timeout)});
    }
    const std::optional<Store::Entry> entry = store_->get(detail::keys::node(peer_));
    store_failure_.reset();
    if (!entry) return;
    detail::NodeInfo record = detail::decode_node(*entry).info;
    // Introducing the peer again would interrupt a slow attempt.
    if (record_ && record_->peer.incarnation == record.peer.incarnation &&
        record_->addresses == record.addresses) {
      return;
    }
    node_.introduce(detail::encode_card(record));
    record_ = std::move(record);
  }

  Endpoint endpoint_of(Request<Endpoint>& connecting) const {
    try {
      return connecting.wait();
    } catch (const Error& error) {
      const bool no_way = error.code() == errc::unreachable || error.code() == errc::timed_out;
      if (!no_way || !record_ || record_->place == detail::current_place()) throw;
      throw make_error(error.code(), "{}; if it is behind NAT or a firewall, add --join",
                       error.what());
    }
  }

  const Node& node_;
  NodeOptions options_;
  std::string peer_;
  bool by_address_;
  std::shared_ptr<Store> store_;
  std::optional<Error> store_failure_;
  std::optional<detail::NodeInfo> record_;
};

}  // namespace

void add_visit_options(Command& command, VisitOptions& options) {
  command.options.push_back({"--join", "",
                             "Join the job, so that a node behind NAT can dial this one",
                             into(options.join)});
  add_node_options(command, options.node);
}

Connection::Connection(const VisitOptions& options, const std::string& peer)
    : node(for_reaching(peer, options)),
      endpoint(options.join || !has_store(options.node)
                   ? node.connect(peer).wait()
                   : Visit(node, options.node, peer).connect()) {}

Target::Target(const VisitOptions& options, const SegmentName& name)
    : Connection(options, name.node),
      title(name.text()),
      segment(endpoint.open(name.segment).wait()) {}

void Target::require_inside(std::uint64_t offset, std::uint64_t size) const {
  if (offset > segment.size()) {
    throw make_error(errc::out_of_bounds, "offset {} is out of bounds: {} has {} bytes", offset,
                     title, segment.size());
  }
  if (size > segment.size() - offset) {
    throw make_error(errc::out_of_bounds,
                     "{} bytes at offset {} are out of bounds: {} has {} bytes, so at most {} fit",
                     size, offset, title, segment.size(), segment.size() - offset);
  }
}

}  // namespace farpoint::tools
