#include "farpoint/rendezvous/server.hpp"

#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "base/fork.hpp"
#include "base/listening.hpp"
#include "base/log.hpp"
#include "base/network.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/embed.hpp"
#include "rendezvous/http/protocol.hpp"
#include "rendezvous/http/routes.hpp"
#include "rendezvous/http/tls.hpp"
#include "rendezvous/remote/lookup.hpp"

namespace farpoint {
namespace {

namespace http = rendezvous::http;

constexpr std::size_t longest_headers = 16384;
constexpr int idle_seconds = 60;

/// Returns the addresses that a server without a token may use: those of the host that are on
/// loopback.
std::vector<IpAddress> loopback_part(const rendezvous::Address& address, const std::string& failed,
                                     Deadline deadline) {
  std::vector<IpAddress> kept = rendezvous::look_up(
      [=] { return resolve(address.host, address.port, failed); }, failed, deadline);
  std::erase_if(kept, std::not_fn(&IpAddress::loopback));
  constexpr std::string_view cure =
      "set FARPOINT_TOKEN, or pass --insecure (the option `insecure`)";
  if (kept.empty()) {
    throw make_error(errc::invalid_argument,
                     "{} without a token: whoever reaches it could read the keys to every "
                     "segment; {}",
                     failed, cure);
  }
  log::warn("the store on {} serves this host alone, because it has no token; for other hosts, {}",
            quote(address.text()), cure);
  return kept;
}

// When descriptors run out, the listener stays readable and the event loop would spin on it.
void pause_after_failed_accept(evconnlistener* listener, void* /*server*/) {
  log::warn("{}", system_error("the store's server cannot accept a client").what());
  evconnlistener_disable(listener);
  const timeval delay{1, 0};
  const auto resume = [](evutil_socket_t, short, void* paused) {
    evconnlistener_enable(static_cast<evconnlistener*>(paused));
  };
  event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener, &delay);
}

// Bounds what a client can pile up by sending requests without reading the replies.
bufferevent* bounded_connection(event_base* base, void* tls) {
  bufferevent* connection = tls == nullptr ? bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE)
                                           : static_cast<http::ServerTls*>(tls)->accept(base);
  if (connection != nullptr) {
    bufferevent_setwatermark(connection, EV_READ, 0, Store::max_value_size + longest_headers);
  }
  return connection;
}

// A forked child that held a client's socket would hide this process's death from that client.
void keep_from_children(evhttp_connection* connection) {
  const int socket = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
  if (socket < 0) return;
  close_in_child(socket);
  const auto closing = [](evhttp_connection* /*connection*/, void* number) {
    keep_in_child(static_cast<int>(reinterpret_cast<std::intptr_t>(number)));
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): libevent passes only a pointer on
  evhttp_connection_set_closecb(connection, closing,
                                reinterpret_cast<void*>(std::intptr_t{socket}));
}

event_base* new_base() {
  // libevent ends the process when it cannot make its descriptors.
  require_descriptors(8, "cannot start the store's server");
  const Owned<event_config, event_config_free> config(event_config_new());
  event_config_set_flag(config.get(), EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NOLOCK);
  event_base* base = event_base_new_with_config(config.get());
  if (base == nullptr) throw system_error("cannot start the store's server");
  return base;
}

}  // namespace

class StoreServer::Loop {
 public:
  Loop(std::string token, std::unique_ptr<http::ServerTls> tls)
      : tls_(std::move(tls)), routes_(base_.get(), std::move(token)) {
    evhttp_set_max_body_size(http_.get(), Store::max_value_size);
    evhttp_set_max_headers_size(http_.get(), longest_headers);
    evhttp_set_timeout(http_.get(), idle_seconds);
    evhttp_set_allowed_methods(
        http_.get(), EVHTTP_REQ_GET | EVHTTP_REQ_POST | EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE);
    evhttp_set_bevcb(http_.get(), bounded_connection, tls_.get());
    const auto handle = [](evhttp_request* request, void* routes) {
      keep_from_children(evhttp_request_get_connection(request));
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

  bool inherited() const { return fork_generation() != generation_; }

  /// Serves the listening `sockets` from a new thread.
  void start(std::vector<Fd> sockets) {
    sockets_ = std::move(sockets);
    for (const Fd& socket : sockets_) {
      set_socket_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
      evconnlistener* listener =
          evconnlistener_new(base_.get(), nullptr, nullptr, LEV_OPT_CLOSE_ON_EXEC, 0, socket.get());
      if (listener == nullptr) throw std::bad_alloc();
      evhttp_bind_listener(http_.get(), listener);
      evconnlistener_set_error_cb(listener, pause_after_failed_accept);
    }
    thread_ = start_thread("fp-store", [this] { event_base_dispatch(base_.get()); });
  }

 private:
  unsigned generation_ = fork_generation();
  std::unique_ptr<http::ServerTls> tls_;
  std::vector<Fd> sockets_;  // They outlive the listeners, which `http_` frees.
  Owned<event_base, event_base_free> base_{new_base()};
  Owned<evhttp, evhttp_free> http_{evhttp_new(base_.get())};
  http::Routes routes_;
  Fd stop_ = checked_fd(eventfd(0, EFD_CLOEXEC), "cannot start the store's server");
  http::Event on_stop_;
  std::thread thread_;
};

StoreServer::StoreServer(const ServerOptions& options) {
  const std::string failed = "cannot listen on " + quote(options.listen);
  // A URL's parser would take a bare number for an IPv4 address.
  if (parse_integer<unsigned>(options.listen).value_or(0) != 0)
    throw make_error(errc::invalid_argument, "{}: write it as HOST:PORT or :PORT", failed);
  // `:PORT` means every address. A URL needs a host, so it gets the IPv4 wildcard.
  const bool everywhere = options.listen.rfind(':') == 0;
  auto address = rendezvous::parse_address((everywhere ? "0.0.0.0" : "") + options.listen,
                                           http::default_port, failed);
  const std::string token = http::choose_token(options.token);
  const bool secure = !options.cert.empty() || !options.key.empty();
  auto tls = secure ? std::make_unique<http::ServerTls>(options.cert, options.key) : nullptr;

  const Deadline deadline = deadline_after(options.timeout);
  std::vector<IpAddress> addresses = rendezvous::look_up(
      [=] { return listen_addresses(everywhere ? "" : address.host, address.port, failed); },
      failed, deadline);
  if (token.empty() && !options.insecure && !std::ranges::all_of(addresses, &IpAddress::loopback))
    addresses = loopback_part(address, failed, deadline);
  loop_ = std::make_unique<Loop>(token, std::move(tls));
  std::vector<Fd> sockets = listen_on(addresses, failed);
  address.port = bound_address(sockets.front().get()).port();
  loop_->start(std::move(sockets));
  url_ = (secure ? "https://" : "http://") + address.text();
}

StoreServer::~StoreServer() {
  // In a child of fork, tearing the loop down would stop the parent's server.
  if (loop_->inherited()) std::ignore = loop_.release();
}

std::shared_ptr<void> embed_server(std::string_view url, std::string_view token, bool insecure,
                                   Duration timeout) {
  url = rendezvous::bare_url(url);
  if (!lower_case(url).starts_with("http://") && !lower_case(url).starts_with("https://")) {
    throw Error(errc::invalid_argument,
                "a node can serve only an http:// or https:// store; set `rendezvous` to "
                "http://HOST:PORT/JOB");
  }
  const rendezvous::ServerUrl parsed = http::parse_store_url(url);
  if (parsed.tls && parsed.parameter("server_cert").empty()) {
    throw Error(errc::invalid_argument,
                "a node that serves its store over TLS needs a certificate; add "
                "server_cert=FILE&server_key=FILE to the parameters of `rendezvous`");
  }
  return std::make_shared<StoreServer>(
      ServerOptions{.listen = parsed.only_address().text(),
                    .token = http::choose_token(std::string(token), parsed),
                    .insecure = insecure,
                    .cert = parsed.parameter("server_cert"),
                    .key = parsed.parameter("server_key"),
                    .timeout = timeout});
}

}  // namespace farpoint
