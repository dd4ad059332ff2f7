#include "farpoint/rendezvous/server.hpp"

#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "rendezvous/embed.hpp"
#include "rendezvous/http/protocol.hpp"
#include "rendezvous/http/routes.hpp"

namespace farpoint {
namespace {

namespace http = rendezvous::http;
using http::Freed;

constexpr std::size_t longest_headers = 16384;
constexpr int idle_seconds = 60;

bool is_loopback(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  }
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >>
             IN_CLASSA_NSHIFT ==
         IN_LOOPBACKNET;
}

std::uint16_t port_of(evutil_socket_t socket) {
  sockaddr_in6 address{};  // The port is at the same place in both families.
  socklen_t size = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

// Out of descriptors the socket stays readable, and the loop would spin on it.
void rest_after_failed_accept(evconnlistener* listener, void* /*server*/) {
  log::warn("{}", system_error("the store's server cannot accept a client").what());
  evconnlistener_disable(listener);
  const timeval rest{1, 0};
  const auto resume = [](evutil_socket_t, short, void* resting) {
    evconnlistener_enable(static_cast<evconnlistener*>(resting));
  };
  event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener, &rest);
}

// Bounds what a client can pile up by sending requests without reading the replies.
bufferevent* bounded_connection(event_base* base, void* /*unused*/) {
  bufferevent* connection = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
  if (connection != nullptr) {
    bufferevent_setwatermark(connection, EV_READ, 0, Store::max_value_size + longest_headers);
  }
  return connection;
}

event_base* new_base() {
  // libevent ends the process when it cannot make its descriptors.
  require_descriptors(8, "cannot start the store's server");
  const std::unique_ptr<event_config, Freed<event_config_free>> config(event_config_new());
  event_config_set_flag(config.get(), EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NOLOCK);
  event_base* base = event_base_new_with_config(config.get());
  if (base == nullptr) throw system_error("cannot start the store's server");
  return base;
}

}  // namespace

class StoreServer::Loop {
 public:
  explicit Loop(std::string token) : routes_(base_.get(), std::move(token)) {
    evhttp_set_max_body_size(http_.get(), Store::max_value_size);
    evhttp_set_max_headers_size(http_.get(), longest_headers);
    evhttp_set_timeout(http_.get(), idle_seconds);
    evhttp_set_allowed_methods(
        http_.get(), EVHTTP_REQ_GET | EVHTTP_REQ_POST | EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE);
    evhttp_set_bevcb(http_.get(), bounded_connection, nullptr);
    const auto handle = [](evhttp_request* request, void* routes) {
      static_cast<http::Routes*>(routes)->handle(request);
    };
    evhttp_set_gencb(http_.get(), handle, &routes_);

    const auto leave = [](evutil_socket_t, short, void* base) {
      event_base_loopbreak(static_cast<event_base*>(base));
    };
    on_stop_.reset(event_new(base_.get(), stop_.get(), EV_READ, leave, base_.get()));
    event_add(on_stop_.get(), nullptr);
  }
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    eventfd_write(stop_.get(), 1);
    if (thread_.joinable()) thread_.join();
  }

  /// The port, or nothing with errno set.
  std::optional<std::uint16_t> start(const addrinfo& address) {
    evconnlistener* listener =
        evconnlistener_new_bind(base_.get(), nullptr, nullptr,
                                LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
                                SOMAXCONN, address.ai_addr, static_cast<int>(address.ai_addrlen));
    if (listener == nullptr) return std::nullopt;
    const evutil_socket_t socket = evconnlistener_get_fd(listener);
    const int on = 1;  // Accepted sockets inherit it.
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    evhttp_bind_listener(http_.get(), listener);
    evconnlistener_set_error_cb(listener, rest_after_failed_accept);
    thread_ = start_thread("fp-store", [this] { event_base_dispatch(base_.get()); });
    return port_of(socket);
  }

 private:
  std::unique_ptr<event_base, Freed<event_base_free>> base_{new_base()};
  std::unique_ptr<evhttp, Freed<evhttp_free>> http_{evhttp_new(base_.get())};
  http::Routes routes_;
  Fd stop_ = checked_fd(eventfd(0, EFD_CLOEXEC), "cannot start the store's server");
  http::Event on_stop_;
  std::thread thread_;
};

StoreServer::StoreServer(const ServerOptions& options) {
  const std::string failed = "cannot listen on " + quote(options.listen);
  auto address = rendezvous::parse_address(options.listen, http::default_port, failed);
  const std::string token = http::choose_token(options.token);

  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &first);
  if (error != 0) throw make_error(errc::not_found, "{}: {}", failed, gai_strerror(error));
  const std::unique_ptr<addrinfo, Freed<freeaddrinfo>> resolved(first);

  loop_ = std::make_unique<Loop>(token);
  for (const addrinfo* candidate = first;; candidate = candidate->ai_next) {
    if (token.empty() && !options.insecure && !is_loopback(candidate->ai_addr)) {
      throw make_error(errc::invalid_argument,
                       "{} without a token: whoever reaches it could read the keys to every "
                       "segment; set FARPOINT_TOKEN, or pass --insecure (the option `insecure`)",
                       failed);
    }
    if (const auto port = loop_->start(*candidate)) {
      address.port = *port;
      break;
    }
    // Only an address that this host lacks is passed over. A second server on a name's other
    // address would split the job.
    const bool lacking = errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT;
    if (!lacking || candidate->ai_next == nullptr) throw system_error(failed);
  }
  url_ = "http://" + address.text();
}

StoreServer::~StoreServer() = default;

std::shared_ptr<void> embed_server(std::string_view url, std::string_view token, bool insecure) {
  if (!lower_case(url).starts_with("http://")) {
    throw Error(errc::invalid_argument,
                "a node can serve only an http:// store; set `rendezvous` to http://HOST:PORT/JOB");
  }
  const rendezvous::ServerUrl parsed = rendezvous::parse_url(url, http::default_port);
  return std::make_shared<StoreServer>(
      ServerOptions{.listen = parsed.only_address().text(),
                    .token = http::choose_token(std::string(token), parsed),
                    .insecure = insecure});
}

}  // namespace farpoint
