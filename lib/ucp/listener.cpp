// Both ends of a connection by socket address.

#include "farpoint/ucp/listener.hpp"

#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <set>

#include "base/system.hpp"
#include "base/text.hpp"
#include "ucp/printed.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp {
namespace {

using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

bool uses_tcp(const detail::ContextState& context) {
  const auto print = [&](FILE* out) { ucp_context_print_info(context.native, out); };
  return detail::printed(print).find(" tcp/") != std::string::npos;
}

Resolved look_up(const SocketAddress& address, int family) {
  addrinfo hints{};
  hints.ai_family = family;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (error != 0) {
    throw make_error(errc::not_found, "cannot look up the host {}: {}", quote(address.host),
                     gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

// A tcp transport that may be on IPv4 writes an IPv6 peer's address past the end of its endpoint.
Resolved resolve(const Worker& worker, const SocketAddress& address) {
  const detail::ContextState& context = *require(detail::Access::state(worker), "Worker").context;
  Resolved found = look_up(address, AF_UNSPEC);
  if (!uses_tcp(context)) return found;
  const int family = context.tcp_families == "inet6" ? AF_INET6 : AF_INET;
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    if (each->ai_family == family)
      return each == found.get() ? std::move(found) : look_up(address, family);
  }
  throw make_error(errc::unsupported,
                   "{} has no {} address, and a context's tcp transport serves one family; set "
                   "TCP_AF_PRIO to {}, or leave tcp out of TLS",
                   quote(address.host), family == AF_INET ? "IPv4" : "IPv6",
                   family == AF_INET ? "inet6" : "inet");
}

SocketAddress from_native(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  return {host.data(), static_cast<std::uint16_t>(std::stoul(port.data()))};
}

SocketAddress from_native(const sockaddr_storage& address) {
  return from_native(reinterpret_cast<const sockaddr*>(&address));
}

// The kernel also binds to addresses that no interface lists, such as 127.0.0.2. UCX then drops the
// connection and tells nobody.
Resolved resolve_local(const SocketAddress& address, int family) {
  Resolved found = look_up(address, family);
  const std::string host = from_native(found->ai_addr).host;
  if (host == "0.0.0.0" || host == "::") return found;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list this host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owned(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const sockaddr* const own = each->ifa_addr;
    if (own != nullptr && own->sa_family == family && from_native(own).host == host) return found;
  }
  throw make_error(errc::not_found, "cannot connect from {}: no interface has that address",
                   quote(address.host));
}

}  // namespace

struct detail::ListenerState : std::enable_shared_from_this<ListenerState> {
  ListenerState() = default;
  ListenerState(const ListenerState&) = delete;
  ListenerState& operator=(const ListenerState&) = delete;
  ~ListenerState() { close(); }

  void close() {
    const Lock lock(*worker);
    if (native == nullptr) return;
    for (ucp_conn_request_h request : waiting) ucp_listener_reject(native, request);
    waiting.clear();
    ucp_listener_destroy(std::exchange(native, nullptr));
  }

  static void on_connection(ucp_conn_request_h request, void* argument) {
    auto& listener = *static_cast<ListenerState*>(argument);
    listener.waiting.insert(request);
    ucp_conn_request_attr_t attributes{};
    attributes.field_mask =
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID;
    ucp_conn_request_query(request, &attributes);
    listener.worker->defer([weak = listener.weak_from_this(), request,
                            client = from_native(attributes.client_address),
                            id = attributes.client_id] {
      if (const auto alive = weak.lock()) alive->offer(request, client, id);
    });
  }

  void offer(ucp_conn_request_h request, const SocketAddress& client, std::uint64_t id) {
    if (const Lock lock(*worker); native == nullptr) return;
    ConnectionRequest offered;
    offered.listener_ = shared_from_this();
    offered.request_ = request;
    offered.client_ = client;
    offered.client_id_ = id;
    on_request(std::move(offered));
  }

  std::shared_ptr<WorkerState> worker;
  ucp_listener_h native = nullptr;
  SocketAddress address;
  std::function<void(ConnectionRequest)> on_request;
  std::set<ucp_conn_request_h> waiting;  // Neither accepted nor rejected.
};

Endpoint::Endpoint(const Worker& worker, const SocketAddress& address, EndpointOptions options) {
  const Resolved resolved = resolve(worker, address);
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
  params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  if (options.send_client_id) params.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
  params.sockaddr = {.addr = resolved->ai_addr, .addrlen = resolved->ai_addrlen};
  const Resolved local = options.local_address
                             ? resolve_local(*options.local_address, resolved->ai_family)
                             : Resolved(nullptr, freeaddrinfo);
  if (local) {
    params.field_mask |= UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
    params.local_sockaddr = {.addr = local->ai_addr, .addrlen = local->ai_addrlen};
  }
  *this =
      make_endpoint(detail::Access::state(worker), params, std::move(options),
                    fmt::format("cannot connect to {} port {}", quote(address.host), address.port));
}

std::optional<SocketAddresses> Endpoint::socket_addresses() const {
  const detail::EndpointState& endpoint = require(state_, "Endpoint");
  const detail::Lock lock(*endpoint.worker);
  const detail::Complaints quiet(detail::Complaints::Warnings::hide);
  ucp_ep_attr_t attributes{};
  attributes.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
  if (!endpoint.status.ok() || ucp_ep_query(endpoint.native, &attributes) != UCS_OK)
    return std::nullopt;
  return SocketAddresses{from_native(attributes.local_sockaddr),
                         from_native(attributes.remote_sockaddr)};
}

Listener::Listener(const Worker& worker, const SocketAddress& address,
                   std::function<void(ConnectionRequest)> on_request) {
  const detail::WorkerState& parent = require(detail::Access::state(worker), "Worker");
  if (!on_request) throw Error(errc::invalid_argument, "a listener needs a handler");
  const Resolved resolved = resolve(worker, address);
  state_ = std::make_shared<detail::ListenerState>();
  state_->worker = detail::Access::state(worker);
  state_->on_request = std::move(on_request);

  ucp_listener_params_t params{};
  params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  params.sockaddr = {.addr = resolved->ai_addr, .addrlen = resolved->ai_addrlen};
  params.conn_handler = {.cb = detail::ListenerState::on_connection, .arg = state_.get()};
  const detail::Lock lock(parent);
  detail::set_up(fmt::format("cannot listen on {} port {}", quote(address.host), address.port),
                 [&] { return ucp_listener_create(parent.native, &params, &state_->native); });

  ucp_listener_attr_t attributes{};
  attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
  detail::set_up("cannot read a listener's port",
                 [&] { return ucp_listener_query(state_->native, &attributes); });
  state_->address = from_native(attributes.sockaddr);
}

SocketAddress Listener::address() const { return require(state_, "Listener").address; }

void Listener::close() const {
  if (state_) state_->close();
}

ucp_listener* Listener::native() const {
  if (!state_) return nullptr;
  const detail::Lock lock(*state_->worker);
  return state_->native;
}

ConnectionRequest& ConnectionRequest::operator=(ConnectionRequest&& other) noexcept {
  if (this == &other) return *this;
  reject();
  listener_ = std::move(other.listener_);
  request_ = other.request_;
  client_ = std::move(other.client_);
  client_id_ = other.client_id_;
  return *this;
}

Endpoint ConnectionRequest::accept(EndpointOptions options) {
  const auto listener = std::move(listener_);
  if (!listener) throw Error(errc::closed, "this connection request has been answered");
  const detail::Lock lock(*listener->worker);
  if (listener->waiting.erase(request_) == 0) {
    throw Error(errc::closed, "cannot accept a client of a listener that was closed");
  }
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
  params.conn_request = request_;
  return make_endpoint(listener->worker, params, std::move(options),
                       fmt::format("cannot accept {} port {}", client_.host, client_.port));
}

void ConnectionRequest::reject() noexcept {
  const auto listener = std::move(listener_);
  if (!listener) return;
  const detail::Lock lock(*listener->worker);
  if (listener->waiting.erase(request_) != 0) ucp_listener_reject(listener->native, request_);
}

}  // namespace farpoint::ucp
