#include "rendezvous/remote/curl_session.hpp"

#include <fcntl.h>
#include <openssl/ssl.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "rendezvous/remote/lookup.hpp"

namespace farpoint::rendezvous {
namespace {

/// Returns the numbers that the next two descriptors get, unless another thread is quicker.
std::array<int, 2> next_descriptors(std::string_view what) {
  const Fd first = checked_fd(eventfd(0, EFD_CLOEXEC), what);
  const Fd second = checked_fd(eventfd(0, EFD_CLOEXEC), what);
  return {first.get(), second.get()};
}

/// Whether bytes wait to be read from the pipe or the pair of sockets of which this is an end.
bool holds_bytes(int end) {
  int bytes = 0;
  return (ioctl(end, FIONREAD, &bytes) == 0 && bytes > 0) ||
         (ioctl(end, TIOCOUTQ, &bytes) == 0 && bytes > 0);
}

/// Whether `ends` are the pipe, or in some builds the sockets, through which `multi` is woken.
bool is_wake_up_pipe(CURLM* multi, std::array<int, 2> ends) {
  return std::ranges::none_of(ends, holds_bytes) && curl_multi_wakeup(multi) == CURLM_OK &&
         std::ranges::all_of(ends, holds_bytes);
}

// Before 8.8, libcurl makes a multi handle's pipe without close-on-exec, and has no call that tells
// its descriptors. So they are predicted, and the handle is made anew if the prediction fails.
Owned<CURLM, curl_multi_cleanup> new_multi(std::string_view what) {
  const bool leaks = curl_version_info(CURLVERSION_NOW)->version_num < 0x080800;
  for (int attempts = 16;; --attempts) {
    const std::array<int, 2> ends = next_descriptors(what);
    Owned<CURLM, curl_multi_cleanup> multi(curl_multi_init());
    if (!multi) throw system_error(what, ENOMEM);
    if (!leaks || attempts == 0) return multi;
    if (!is_wake_up_pipe(multi.get(), ends)) continue;
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    return multi;
  }
}

/// Returns the host and port of `url`, unless libcurl knows its addresses without asking anyone.
std::optional<Address> name_in(std::string_view url) {
  url.remove_prefix(url.find("//") + 2);
  Address address = parse_address(url.substr(0, url.find('/')), 0, "");
  const std::string host = lower_case(address.host);
  if (host == "localhost" || host.ends_with(".localhost") || parse_ip_address(address.host, 0)) {
    return std::nullopt;
  }
  return address;
}

std::vector<IpAddress> addresses_of(const std::string& host, const ServerUrl& store,
                                    const CallLimits& limits) {
  const std::string failed =
      fmt::format("cannot look up the host {} of the store {}", quote(host), store.shown);
  try {
    return look_up([host, failed] { return resolve(host, 0, failed); }, failed, limits);
  } catch (const Error& error) {
    if (error.code() != errc::not_found) throw;
    require_descriptors(1, failed);  // Without one, getaddrinfo says that the name is unknown.
    throw Error(errc::unreachable, error.what());
  }
}

/// Returns an entry for `CURLOPT_RESOLVE`. With its `+` it expires, as libcurl's own entries do.
std::string resolve_entry(const Address& name, const std::vector<IpAddress>& addresses) {
  std::vector<std::string> hosts;
  for (const IpAddress& address : addresses) {
    const std::string host = split(address.host(), '%').front();
    hosts.push_back(address.family() == AF_INET6 ? '[' + host + ']' : host);
  }
  return fmt::format("+{}:{}", name.text(), join(hosts, ","));
}

}  // namespace

CurlSession::CurlSession(const ServerUrl& store) : store_(store) {
  static const CURLcode ready = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (ready != CURLE_OK) {
    throw make_error(errc::io_error, "cannot start libcurl: {}", curl_easy_strerror(ready));
  }
  const std::string failed = "cannot reach the store " + store.shown;
  easy_.reset(curl_easy_init());
  if (!easy_) throw system_error(failed, ENOMEM);
  multi_ = new_multi(failed);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_PROXY, "");
  set(CURLOPT_ERRORBUFFER, detail_.data());
  set(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  set(CURLOPT_OPENSOCKETDATA, this);
  set(CURLOPT_CLOSESOCKETFUNCTION, close_socket);
  set(CURLOPT_CLOSESOCKETDATA, this);
  set(CURLOPT_RESOLVER_START_FUNCTION, intercept_lookup);
  set(CURLOPT_RESOLVER_START_DATA, this);
  // The callback gets an object of libcurl's TLS library, which must be the one that we link.
  const char* const library = curl_version_info(CURLVERSION_NOW)->ssl_version;
  if (library != nullptr &&
      std::string_view(library).starts_with(fmt::format("OpenSSL/{}.", OPENSSL_VERSION_MAJOR))) {
    set(CURLOPT_SSL_CTX_FUNCTION, watch_alerts);
    set(CURLOPT_SSL_CTX_DATA, this);
  }
  set(CURLOPT_KEYPASSWD, "");  // OpenSSL would otherwise ask the terminal for an encrypted key's.
  for (const auto& [name, option] :
       {std::pair{"cacert", CURLOPT_CAINFO}, {"cert", CURLOPT_SSLCERT}, {"key", CURLOPT_SSLKEY}}) {
    if (const std::string file = store.parameter(name); !file.empty()) set(option, file.c_str());
  }
  if (!store.parameter("cacert").empty()) set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
}

// libcurl does not set close-on-exec, so the application's children would inherit its sockets.
curl_socket_t CurlSession::open_socket(void* session, curlsocktype /*purpose*/,
                                       curl_sockaddr* address) try {
  auto& self = *static_cast<CurlSession*>(session);
  Fd made(socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol));
  if (!made) {
    self.socket_error_ = errno;
    return CURL_SOCKET_BAD;
  }
  self.new_connection_ = true;
  return self.sockets_.emplace_back(std::move(made)).get();
} catch (const std::bad_alloc&) {
  return CURL_SOCKET_BAD;
}

int CurlSession::close_socket(void* session, curl_socket_t socket) {
  std::erase_if(static_cast<CurlSession*>(session)->sockets_,
                [socket](const Fd& each) { return each.get() == socket; });
  return 0;
}

// libcurl waits for its own lookup even after the transfer has been given up, on a thread that
// takes the application's signals. So this ends the transfer, and `perform` looks the name up.
int CurlSession::intercept_lookup(void* /*resolver*/, void* /*reserved*/, void* session) try {
  auto& self = *static_cast<CurlSession*>(session);
  self.unresolved_ = name_in(self.url_);
  return self.unresolved_ ? 1 : 0;
} catch (const std::exception&) {
  return 1;
}

// libcurl reports only a transfer's first failure. If a server refuses our certificate and hangs up
// at once, that is a broken socket, and the alert with the cause is read after it.
CURLcode CurlSession::watch_alerts(CURL* /*easy*/, void* context, void* session) {
  auto* const tls = static_cast<SSL_CTX*>(context);
  SSL_CTX_set_app_data(tls, session);
  SSL_CTX_set_info_callback(tls, [](const SSL* connection, int event, int level_and_alert) {
    if (event != SSL_CB_READ_ALERT || level_and_alert / 256 != SSL3_AL_FATAL) return;
    void* const self = SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection));
    static_cast<CurlSession*>(self)->alert_ = level_and_alert % 256;
  });
  return CURLE_OK;
}

CURLcode CurlSession::perform(const std::string& url, const CallLimits& limits) {
  url_ = url;
  unresolved_.reset();
  set(CURLOPT_URL, url.c_str());
  const CURLcode code = run(limits);
  if (!unresolved_) return code;
  end_transfer();
  const std::string entry =
      resolve_entry(*unresolved_, addresses_of(unresolved_->host, store_, limits));
  resolved_.reset(curl_slist_append(nullptr, entry.c_str()));
  set(CURLOPT_RESOLVE, resolved_.get());
  return run(limits);
}

// This uses the multi interface because a stop request cannot interrupt curl_easy_perform.
CURLcode CurlSession::run(const CallLimits& limits) {
  const std::stop_callback on_stop(limits.stop, [this] { curl_multi_wakeup(multi_.get()); });
  detail_[0] = '\0';
  socket_error_ = 0;
  alert_ = 0;
  new_connection_ = false;
  curl_multi_add_handle(multi_.get(), easy_.get());
  int count = 0;
  while (curl_multi_perform(multi_.get(), &count) == CURLM_OK && count > 0 &&
         !limits.stop.stop_requested() && Clock::now() < limits.deadline) {
    curl_multi_poll(multi_.get(), nullptr, 0, limits.milliseconds_left(), nullptr);
  }
  if (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
    return message->data.result;
  }
  return limits.stop.stop_requested() ? CURLE_ABORTED_BY_CALLBACK : CURLE_OPERATION_TIMEDOUT;
}

Error CurlSession::give_up(CURLcode code) {
  long connect_error = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_OS_ERRNO, &connect_error);
  curl_off_t end_of_handshake = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_APPCONNECT_TIME_T, &end_of_handshake);
  const auto connected = [](const Fd& socket) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    return getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &size) == 0;
  };
  const bool no_sockets = socket_error_ == EMFILE || socket_error_ == ENFILE;
  CurlFailure failure{.code = code,
                      .detail = code == CURLE_GOT_NOTHING ? "it closed the connection"
                                : detail_[0] != '\0'      ? detail_.data()
                                                          : curl_easy_strerror(code),
                      .system_error = no_sockets ? socket_error_ : static_cast<int>(connect_error),
                      .handshaking = store_.tls && new_connection_ && end_of_handshake == 0 &&
                                     std::ranges::any_of(sockets_, connected),
                      .answered = answered_};
  // Closing reads what the server sent last, which after a failed write is its alert.
  end_transfer();
  multi_.reset();
  failure.alert = alert_;
  return explain(failure, store_);
}

}  // namespace farpoint::rendezvous
