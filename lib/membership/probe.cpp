#include "membership/probe.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>

#include "base/log.hpp"
#include "membership/directory.hpp"
#include "transfer/wire/greeting.hpp"

namespace farpoint::detail {
namespace {

// A node's other addresses are tried only if its first has not answered in this time, so most
// probes cost the node one connection.
constexpr std::chrono::milliseconds first_address_lead{20};
constexpr std::size_t max_probe_sockets = 128;

/// One connection, which asks a listener whether it is a given incarnation.
class ProbeConnection {
 public:
  ProbeConnection(const IpAddress& address, std::uint64_t incarnation, Liveness& result)
      : socket_(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
        incarnation_(incarnation),
        result_(&result) {
    if (!socket_) return;
    // Closing with a reset leaves no socket in TIME_WAIT.
    set_socket_option(socket_.get(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
    if (connect(socket_.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS) {
      fail(errno);
    }
  }

  bool done() const { return !socket_ || *result_ == Liveness::alive; }
  pollfd awaited() const { return {socket_.get(), greeted_ ? short{POLLIN} : short{POLLOUT}, 0}; }
  void on_ready() { greeted_ ? read_answer() : greet(); }
  void time_out() { end(greeted_ ? Liveness::stopped : Liveness::unknown); }

 private:
  // If the connection has failed, `send` reports why.
  void greet() {
    const Greeting greeting{.target = incarnation_};
    const ssize_t sent = send(socket_.get(), &greeting, sizeof greeting, MSG_NOSIGNAL);
    greeted_ = sent == sizeof greeting;
    if (!greeted_) fail(sent < 0 ? errno : EIO);
  }

  void read_answer() {
    const auto rest = std::as_writable_bytes(std::span(&answer_, 1)).subspan(received_);
    const ssize_t count = recv(socket_.get(), rest.data(), rest.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    // A live node that is short of descriptors may also hang up without an answer.
    if (count <= 0) return end(Liveness::unknown);
    received_ += static_cast<std::size_t>(count);
    if (answer_.magic != greeting_magic) return end(Liveness::refused);
    if (received_ < sizeof answer_) return;
    // A listener of another version does not say which incarnation it is.
    if (answer_.version != wire_version) return end(Liveness::unknown);
    end(answer_.verdict == Verdict::proceed ? Liveness::alive : Liveness::refused);
  }

  void fail(int error) { end(error == ECONNREFUSED ? Liveness::refused : Liveness::unknown); }

  void end(Liveness found) {
    *result_ = std::max(*result_, found);
    socket_ = Fd();
  }

  Fd socket_;
  std::uint64_t incarnation_;
  Liveness* result_;
  bool greeted_ = false;
  Challenge answer_;
  std::size_t received_ = 0;
};

/// Probes several nodes at once.
class ProbeBatch {
 public:
  bool has_room_for(std::size_t addresses) const {
    return targets_.size() < probe_batch && sockets_ + addresses <= max_probe_sockets;
  }

  void add(std::vector<IpAddress> addresses, std::uint64_t incarnation, Liveness& result) {
    sockets_ += addresses.size();
    targets_.push_back({std::move(addresses), incarnation, &result});
  }

  /// Fills in the results, and leaves the batch empty.
  void run() {
    const Deadline start = Clock::now();
    for (const Target& target : targets_)
      connections_.emplace_back(target.addresses.front(), target.incarnation, *target.result);
    poll_until(start + first_address_lead);
    for (const Target& target : targets_) {
      if (*target.result == Liveness::alive) continue;
      for (const IpAddress& address : std::span(target.addresses).subspan(1))
        connections_.emplace_back(address, target.incarnation, *target.result);
    }
    poll_until(start + probe_timeout);
    for (ProbeConnection& connection : connections_) connection.time_out();
    *this = {};
  }

 private:
  struct Target {
    std::vector<IpAddress> addresses;
    std::uint64_t incarnation;
    Liveness* result;
  };

  void poll_until(Deadline deadline) {
    std::erase_if(connections_, std::mem_fn(&ProbeConnection::done));
    for (bool last = false; !connections_.empty() && !last;) {
      std::vector<pollfd> polled(connections_.size());
      std::ranges::transform(connections_, polled.begin(), &ProbeConnection::awaited);
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      last = left.count() <= 0;
      poll(polled.data(), polled.size(), last ? 0 : static_cast<int>(left.count()));
      for (std::size_t i = 0; i < polled.size(); ++i) {
        if (polled[i].revents != 0) connections_[i].on_ready();
      }
      std::erase_if(connections_, std::mem_fn(&ProbeConnection::done));
    }
  }

  std::vector<Target> targets_;
  std::size_t sockets_ = 0;
  std::vector<ProbeConnection> connections_;
};

// Loopback, wildcard and link-local addresses mean something else in each network namespace.
bool names_one_host(const IpAddress& address) {
  const bool wildcard =
      std::ranges::all_of(address.bytes(), [](std::byte each) { return each == std::byte{0}; });
  return !wildcard && !address.loopback() && !address.link_local();
}

std::vector<IpAddress> addresses_to_probe(const Presence& node, AddressCache& cache,
                                          const std::vector<InterfaceAddress>& own) {
  std::vector<IpAddress> found;
  for (const NodeAddress& listed : node.addresses) {
    for (const IpAddress& address : cache.find(listed)) {
      // An interface's address that this host has too, such as a container bridge's, leads here.
      // An advertised one may be a port of this host that is mapped to the node.
      const bool leads_here =
          !listed.device.empty() && std::ranges::any_of(own, [&](const InterfaceAddress& each) {
            return std::ranges::equal(each.address.bytes(), address.bytes());
          });
      if (names_one_host(address) && !leads_here && found.size() < max_node_addresses) {
        found.push_back(address);
      }
    }
  }
  return found;
}

void probe_other_hosts(std::span<const Presence> nodes, AddressCache& cache,
                       std::span<Liveness> results) {
  std::optional<std::vector<InterfaceAddress>> own;
  ProbeBatch batch;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (results[i] != Liveness::unknown || nodes[i].addresses.empty()) continue;
    if (!own) own = interface_addresses();
    std::vector<IpAddress> addresses = addresses_to_probe(nodes[i], cache, *own);
    if (addresses.empty()) continue;
    if (!batch.has_room_for(addresses.size())) batch.run();
    batch.add(std::move(addresses), nodes[i].incarnation, results[i]);
  }
  batch.run();
}

}  // namespace

std::vector<Liveness> probe(std::span<const Presence> nodes, AddressCache& cache) {
  const Place here = current_place();
  std::vector<Liveness> results;
  results.reserve(nodes.size());
  for (const Presence& node : nodes) results.push_back(probe_on_this_host(node, here));
  try {
    probe_other_hosts(nodes, cache, results);
  } catch (const Error& error) {
    log::debug("cannot probe other hosts: {}", error.what());
  }
  return results;
}

}  // namespace farpoint::detail
