// Connections by socket address: the listener, and the endpoints on both sides.

#include "farpoint/ucp/listener.hpp"

#include <set>

#include "base/text.hpp"
#include "ucp/compat/async_thread.hpp"
#include "ucp/compat/error_modes.hpp"
#include "ucp/compat/socket_events.hpp"
#include "ucp/compat/workarounds.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

std::vector<IpAddress> look_up(const SocketAddress& address, int family = AF_UNSPEC) {
  const std::string what = "cannot look up the host " + quote(address.host);
  if (address.host.empty()) throw make_error(errc::not_found, "{}: the name is empty", what);
  return resolve(address.host, address.port, what, family);
}

/// Returns the first of the host's addresses that the worker can use.
IpAddress usable_address(const Worker& worker, const SocketAddress& address) {
  const ContextState& context = *require(Access::state(worker), "Worker").context;
  const int family = compat::safe_address_family(context.native, context.tcp.families);
  for (const IpAddress& each : look_up(address)) {
    if (family == AF_UNSPEC || each.family() == family) return each;
  }
  throw make_error(errc::unsupported,
                   "{} has no {} address, and a context's tcp transport serves one family; set "
                   "TCP_AF_PRIO to {}, or leave tcp out of TLS",
                   quote(address.host), family == AF_INET ? "IPv4" : "IPv6",
                   family == AF_INET ? "inet6" : "inet");
}

SocketAddress from_native(const sockaddr_storage& native) {
  const IpAddress address(reinterpret_cast<const sockaddr*>(&native));
  return {address.host(), address.port()};
}

/// Returns a copy of a request's listener, or throws if the request cannot be answered.
std::shared_ptr<ListenerState> unanswered(const std::shared_ptr<ListenerState>& listener) {
  if (!listener) throw Error(errc::closed, "this connection request has been answered");
  return listener;
}

}  // namespace

struct detail::ListenerState : std::enable_shared_from_this<ListenerState> {
  ListenerState() = default;
  ListenerState(const ListenerState&) = delete;
  ListenerState& operator=(const ListenerState&) = delete;
  ~ListenerState() { close(); }

  bool inherited() const { return worker->inherited(); }

  void close() {
    const Lock lock(*worker);
    if (native.get() == nullptr || inherited()) return;
    for (ucp_conn_request_h request : waiting) native.reject(request);
    waiting.clear();
    native.close();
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
    if (const Lock lock(*worker); native.get() == nullptr) return;
    ConnectionRequest offered;
    offered.listener_ = shared_from_this();
    offered.request_ = request;
    offered.client_ = client;
    offered.client_id_ = id;
    on_request(std::move(offered));
  }

  Endpoint accept(ConnectionRequest& request, WorkerState& target, EndpointOptions options) {
    // Two threads may each accept on the other's worker, so the locks have a fixed order.
    const Lock first(*std::min(worker.get(), &target, std::less()));
    const Lock second(*std::max(worker.get(), &target, std::less()));
    if (!waiting.contains(request.request_))
      throw Error(errc::closed, "cannot accept a client of a listener that was closed");
    const std::string what =
        fmt::format("cannot accept {} port {}", request.client_.host, request.client_.port);
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request.request_;
    // This throws for a mode that UCX lacks, while the request can still be answered.
    compat::set_error_handling(params, options.error_handling, what);
    waiting.erase(request.request_);
    request.listener_.reset();
    if (const auto device = compat::missing_device(target.context->native, request.request_)) {
      native.reject(request.request_);
      throw make_error(errc::unreachable,
                       "{}: it came over {}, which the context does not use; see NET_DEVICES", what,
                       *device);
    }
    return make_endpoint(target, params, std::move(options), what);
  }

  std::shared_ptr<WorkerState> worker;
  compat::NativeListener native;
  SocketAddress address;
  std::function<void(ConnectionRequest)> on_request;
  std::set<ucp_conn_request_h> waiting;  // Requests that are not yet accepted or rejected.
};

Endpoint::Endpoint(const Worker& worker, const SocketAddress& address, EndpointOptions options) {
  const IpAddress resolved = usable_address(worker, address);
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
  params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  if (options.send_client_id) params.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
  params.sockaddr = {.addr = resolved.get(), .addrlen = resolved.size()};
  std::optional<IpAddress> local;
  if (options.local_address) {
    local = look_up(*options.local_address, resolved.family()).front();
    if (!compat::can_connect_from(*local)) {
      throw make_error(errc::not_found, "cannot connect from {}: no interface has that address",
                       quote(options.local_address->host));
    }
    params.field_mask |= UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
    params.local_sockaddr = {.addr = local->get(), .addrlen = local->size()};
  }
  *this =
      make_endpoint(*Access::state(worker), params, std::move(options),
                    fmt::format("cannot connect to {} port {}", quote(address.host), address.port));
}

std::optional<SocketAddresses> Endpoint::socket_addresses() const {
  const EndpointState& endpoint = require(state_, "Endpoint");
  const Lock lock(*endpoint.worker);
  LogCapture log(LogCapture::hide_warnings);
  ucp_ep_attr_t attributes{};
  attributes.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
  if (!endpoint.status.ok() || ucp_ep_query(endpoint.native, &attributes) != UCS_OK)
    return std::nullopt;
  return SocketAddresses{from_native(attributes.local_sockaddr),
                         from_native(attributes.remote_sockaddr)};
}

Listener::Listener(const Worker& worker, const SocketAddress& address,
                   std::function<void(ConnectionRequest)> on_request) {
  const WorkerState& parent = require(Access::state(worker), "Worker");
  if (!on_request) throw Error(errc::invalid_argument, "a listener needs a handler");
  const IpAddress resolved = usable_address(worker, address);
  state_ = std::make_shared<ListenerState>();
  state_->worker = Access::state(worker);
  state_->on_request = std::move(on_request);

  ucp_listener_params_t params{};
  params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  params.sockaddr = {.addr = resolved.get(), .addrlen = resolved.size()};
  params.conn_handler = {.cb = ListenerState::on_connection, .arg = state_.get()};
  const Lock lock(parent);
  const std::string what =
      fmt::format("cannot listen on {} port {}", quote(address.host), address.port);
  call_or_throw(what, [&] { return state_->native.open(parent.native, params); });
  compat::require_async_thread(what);

  ucp_listener_attr_t attributes{};
  attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
  call_or_throw("cannot read a listener's port",
                [&] { return ucp_listener_query(state_->native.get(), &attributes); });
  state_->address = from_native(attributes.sockaddr);
}

SocketAddress Listener::address() const { return require(state_, "Listener").address; }

void Listener::close() const {
  if (state_) require(state_, "Listener").close();
}

ucp_listener* Listener::native() const {
  if (!state_) return nullptr;
  const Lock lock(*state_->worker);
  return state_->native.get();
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
  const auto listener = unanswered(listener_);
  return listener->accept(*this, require(listener->worker, "Listener"), std::move(options));
}

Endpoint ConnectionRequest::accept_on(const Worker& worker, EndpointOptions options) {
  const auto listener = unanswered(listener_);
  WorkerState& target = require(Access::state(worker), "Worker");
  // A request names its connection manager and its device as the listener's context numbers them.
  if (require(listener->worker, "Listener").context != target.context) {
    throw Error(errc::invalid_argument,
                "cannot accept a client on a worker of another context than the listener's");
  }
  return listener->accept(*this, target, std::move(options));
}

void ConnectionRequest::reject() noexcept {
  const auto listener = std::move(listener_);
  if (!listener || listener->inherited()) return;
  const Lock lock(*listener->worker);
  if (listener->waiting.erase(request_) != 0) listener->native.reject(request_);
}

}  // namespace farpoint::ucp
