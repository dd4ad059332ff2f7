#include "transfer/socket/ports.hpp"

#include <net/if.h>
#include <netinet/in.h>

#include "base/format.hpp"
#include "base/listening.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

bool is_wildcard(const IpAddress& address) {
  return std::ranges::all_of(address.bytes(), [](std::byte each) { return each == std::byte{0}; });
}

std::vector<HostPorts> parse_advertised(std::string_view text) {
  std::vector<HostPorts> all;
  for (const std::string& item : split_list(text)) {
    const auto parsed = parse_host_ports(item);
    const auto numeric = parsed ? parse_ip_address(parsed->host, 0) : std::nullopt;
    if (!parsed || parsed->port != parsed->last_port || (numeric && is_wildcard(*numeric))) {
      throw make_error(errc::invalid_argument,
                       "cannot advertise {}: write HOST, HOST:PORT or :PORT, with a host that "
                       "peers can dial, and an IPv6 address in brackets",
                       quote(item));
    }
    all.push_back(*parsed);
  }
  if (all.size() > max_node_addresses)
    throw make_error(errc::too_large, "a node can advertise {} addresses", max_node_addresses);
  return all;
}

bool has_ipv6() { return bool(Fd(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0))); }

}  // namespace

ListenPlan ListenPlan::parse(std::string_view listen, std::string_view advertise,
                             bool devices_named) {
  ListenPlan plan;
  plan.advertised = parse_advertised(advertise);
  const std::vector<std::string> items = split_list(listen);
  if (items.empty()) return plan;
  const std::string what = "cannot listen on " + quote(listen);
  const auto parsed = items.size() == 1 ? parse_host_ports(items[0]) : std::nullopt;
  // The resolver would take a bare number for an IPv4 address.
  if (!parsed || parse_integer<unsigned>(parsed->host)) {
    throw make_error(
        errc::invalid_argument,
        "{}: write HOST, HOST:PORT, :PORT or :PORT-PORT, with ports up to 65535 and an "
        "IPv6 address in brackets",
        what);
  }
  plan.first_port = parsed->port;
  plan.last_port = parsed->last_port;
  plan.everywhere = parsed->host.empty() && !devices_named;
  if (parsed->host.empty()) return plan;
  plan.hosts = resolve(parsed->host, 0, what);
  if (hides_behind_loopback(parsed->host, plan.hosts)) {
    plan.hosts.clear();
    plan.everywhere = true;
  }
  return plan;
}

std::vector<InterfaceAddress> usable_addresses(const std::vector<InterfaceAddress>& all,
                                               const std::vector<std::string>& interfaces) {
  std::vector<InterfaceAddress> usable;
  for (const std::string& name : interfaces) {
    const std::size_t before = usable.size();
    for (const int family : {AF_INET, AF_INET6}) {
      for (const InterfaceAddress& each : all) {
        if (each.interface != name || each.address.family() != family || each.address.link_local())
          continue;
        if ((each.flags & IFF_LOOPBACK) != 0 &&
            (!each.address.loopback() || usable.size() > before))
          continue;
        usable.push_back(each);
      }
    }
  }
  return usable;
}

Ports::Ports(ListenPlan plan, Listener& listener, const std::vector<std::string>& interfaces)
    : plan_(std::move(plan)), listener_(listener), port_(plan_.first_port) {
  survey(interfaces);
  // The kernel picks a port for the first address, which may be in use on another.
  const unsigned tries = plan_.first_port == 0 ? 16 : plan_.last_port - plan_.first_port + 1U;
  for (unsigned tried = 1;; ++tried) {
    int failure = 0;
    const auto failed = std::ranges::find_if(wanted_, [&](const Binding& binding) {
      failure = open(binding);
      // A name may have an address that this host lacks, such as ::1 without IPv6.
      const bool lacking = failure == EADDRNOTAVAIL || failure == EAFNOSUPPORT;
      return failure != 0 && (!lacking || (&binding == &wanted_.back() && sockets_.empty()));
    });
    if (failed == wanted_.end()) break;
    close_all();
    if (failure != EADDRINUSE || tried == tries) {
      const std::string range =
          tries > 1 && plan_.first_port != 0
              ? fmt::format(", or on any other port from {}", plan_.first_port)
              : "";
      throw system_error("cannot listen on " + format_host_port(failed->host, port_) + range,
                         failure);
    }
    port_ = plan_.first_port == 0 ? 0 : port_ + 1;
  }
  publish();
}

void Ports::survey(const std::vector<std::string>& interfaces) {
  const std::vector<InterfaceAddress> all = interface_addresses();
  const auto wildcard = std::ranges::find_if(plan_.hosts, is_wildcard);
  wanted_.clear();
  if (plan_.everywhere || wildcard != plan_.hosts.end()) {
    const bool both = plan_.everywhere ? has_ipv6() : wildcard->family() == AF_INET6;
    wanted_ = {{both ? "::" : "0.0.0.0", ""}};
    std::vector<std::string> names = interfaces;
    for (const InterfaceAddress& each : all) {
      const std::string& name = each.interface;
      if ((each.flags & IFF_RUNNING) != 0 && std::ranges::count(names, name) == 0)
        names.push_back(name);
    }
    std::ranges::stable_partition(names, [](const std::string& name) { return name != "lo"; });
    own_ = usable_addresses(all, names);
    if (!both) std::erase_if(own_, [](auto& each) { return each.address.family() != AF_INET; });
    return;
  }
  own_ = plan_.hosts.empty() ? usable_addresses(all, interfaces) : std::vector<InterfaceAddress>();
  if (own_.empty() && plan_.hosts.empty()) own_ = usable_addresses(all, {"lo"});
  for (const IpAddress& host : plan_.hosts) {
    const auto holder = std::ranges::find_if(all, [&](const InterfaceAddress& each) {
      return host.loopback() ? each.address.loopback() : each.address.host() == host.host();
    });
    own_.push_back({holder == all.end() ? "" : holder->interface, 0, host, host});
  }
  for (auto each = own_.begin(); each != own_.end(); ++each) {
    const auto shares = [&](const InterfaceAddress& other) { return other.on_link(each->address); };
    if (std::find_if(own_.begin(), each + 1, shares)->interface == each->interface) {
      wanted_.push_back({each->address.host(), ""});
      continue;
    }
    // An earlier interface has this subnet too, and the kernel would send all answers through that
    // one. A socket that is pinned to an interface answers through it instead.
    for (const InterfaceAddress& other : own_) {
      if (shares(other)) wanted_.push_back({each->address.host(), other.interface});
    }
  }
}

int Ports::open(const Binding& binding) {
  const auto address = parse_ip_address(binding.host, port_);
  if (!address || sockets_.contains(binding)) return 0;
  Fd socket(::socket(address->family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return errno;
  // A restarted node must get its port back although its old connections linger.
  set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (address->family() == AF_INET6) set_socket_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  // A new IPv6 address is tentative for a while.
  if (plan_.hosts.empty()) set_socket_option(socket.get(), IPPROTO_IP, IP_FREEBIND, 1);
  if (!binding.device.empty() && !bind_to_device(socket.get(), binding.device)) return 0;
  if (bind(socket.get(), address->get(), address->size()) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0)
    return errno;
  port_ = bound_address(socket.get()).port();
  listener_.add(socket.get());
  sockets_[binding] = std::move(socket);
  return 0;
}

void Ports::close_all() {
  for (const auto& [binding, socket] : std::exchange(sockets_, {})) listener_.remove(socket.get());
}

std::optional<Error> Ports::update(const std::vector<std::string>& interfaces) {
  survey(interfaces);
  std::erase_if(sockets_, [&](const auto& entry) {
    const bool gone = std::ranges::count(wanted_, entry.first) == 0;
    if (gone) listener_.remove(entry.second.get());
    return gone;
  });
  std::optional<Error> failure;
  for (const Binding& binding : wanted_) {
    if (const int number = open(binding))
      failure = system_error("cannot listen on " + format_host_port(binding.host, port_), number);
  }
  publish();
  return failure;
}

void Ports::publish() {
  std::vector<NodeAddress> listening;
  for (const InterfaceAddress& each : own_) {
    const auto serves = [&](const auto& entry) {
      const std::string& host = entry.first.host;
      return host == each.address.host() || host == "::" || host == "0.0.0.0";
    };
    if (std::ranges::any_of(sockets_, serves))
      listening.push_back({each.address.host(), port_, each.interface});
  }
  addresses_ = plan_.advertised.empty() ? listening : std::vector<NodeAddress>();
  for (const HostPorts& advertised : plan_.advertised) {
    const std::uint16_t port = advertised.port == 0 ? port_ : advertised.port;
    if (!advertised.host.empty()) {
      addresses_.push_back({advertised.host, port});
      continue;
    }
    for (const NodeAddress& own : listening) addresses_.push_back({own.host, port, own.device});
  }
  addresses_.resize(std::min(addresses_.size(), max_node_addresses));
}

}  // namespace farpoint::detail
