#include "rendezvous/remote/http_client.hpp"

#include <curl/curl.h>
#include <sys/socket.h>

#include <array>
#include <exception>

#include "base/format.hpp"
#include "base/system.hpp"

namespace farpoint::rendezvous {
namespace {

struct Exchange {
  const HttpClient::Request& request;
  CURL* easy;
  HttpClient::Reply reply{};
  bool satisfied = false;
  int socket_error = 0;
  std::exception_ptr failure{};
};

std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  std::string& body = exchange.reply.body;
  try {
    body.append(data, size);
    curl_easy_getinfo(exchange.easy, CURLINFO_RESPONSE_CODE, &exchange.reply.status);
    if (!exchange.request.on_line || exchange.reply.status != 200) return size;
    for (std::size_t end = 0; (end = body.find('\n')) != std::string::npos;) {
      exchange.satisfied = !exchange.request.on_line(std::string_view(body).substr(0, end));
      if (exchange.satisfied) return 0;
      body.erase(0, end + 1);
    }
    return size;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

// libcurl does not set close-on-exec, so the application's children would inherit its sockets.
curl_socket_t open_socket(void* context, curlsocktype /*purpose*/, curl_sockaddr* address) {
  const int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  if (fd < 0) static_cast<Exchange*>(context)->socket_error = errno;
  return fd;
}

}  // namespace

class HttpClient::Session {
 public:
  Session(const std::string& store, const Tls& tls) : store_(store) {
    if (!easy_ || !multi_) throw system_error("cannot set libcurl up for the store " + store);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_PROXY, "");
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    set(CURLOPT_ERRORBUFFER, detail_.data());
    set(CURLOPT_WRITEFUNCTION, receive);
    set(CURLOPT_OPENSOCKETFUNCTION, open_socket);
    if (!tls.authority.empty()) {
      set(CURLOPT_CAINFO, tls.authority.c_str());
      set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
    if (!tls.certificate.empty()) set(CURLOPT_SSLCERT, tls.certificate.c_str());
    if (!tls.key.empty()) set(CURLOPT_SSLKEY, tls.key.c_str());
  }

  Reply send(const Request& request, const CallLimits& limits) {
    const Owned<curl_slist, curl_slist_free_all> headers(curl_slist_append(nullptr, "Expect:"));
    for (const std::string& header : request.headers) {
      curl_slist_append(headers.get(), header.c_str());
    }
    Exchange exchange{request, easy_.get()};
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_WRITEDATA, &exchange);
    set(CURLOPT_OPENSOCKETDATA, &exchange);
    set(CURLOPT_POSTFIELDSIZE, static_cast<long>(request.body.size()));
    set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    if (std::string_view(request.method) == "GET") set(CURLOPT_HTTPGET, 1L);
    set(CURLOPT_CUSTOMREQUEST, request.method);

    const CURLcode code = perform(limits);
    if (exchange.failure) std::rethrow_exception(exchange.failure);
    if (code != CURLE_OK && !exchange.satisfied) throw failure(code, exchange.socket_error);
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &exchange.reply.status);
    return std::move(exchange.reply);
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  // This uses the multi interface because a stop request cannot interrupt curl_easy_perform.
  CURLcode perform(const CallLimits& limits) {
    const std::stop_callback on_stop(limits.stop, [this] { curl_multi_wakeup(multi_.get()); });
    detail_[0] = '\0';
    curl_multi_add_handle(multi_.get(), easy_.get());
    int count = 0;
    while (curl_multi_perform(multi_.get(), &count) == CURLM_OK && count > 0 &&
           !limits.stop.stop_requested() && Clock::now() < limits.deadline) {
      curl_multi_poll(multi_.get(), nullptr, 0, limits.milliseconds_left(), nullptr);
    }
    const CURLMsg* message = curl_multi_info_read(multi_.get(), &count);
    const CURLcode early =
        limits.stop.stop_requested() ? CURLE_ABORTED_BY_CALLBACK : CURLE_OPERATION_TIMEDOUT;
    const CURLcode code = message != nullptr ? message->data.result : early;
    curl_multi_remove_handle(multi_.get(), easy_.get());
    return code;
  }

  Error failure(CURLcode code, int socket_error) const {
    std::string why = detail_[0] != '\0' ? detail_.data() : curl_easy_strerror(code);
    switch (code) {
      case CURLE_ABORTED_BY_CALLBACK:
        return make_error(errc::cancelled, "the call to the store {} was stopped", store_);
      case CURLE_OPERATION_TIMEDOUT:
        return make_error(errc::timed_out, "the store {} did not answer in time", store_);
      case CURLE_PEER_FAILED_VERIFICATION:
        return make_error(errc::unauthorized,
                          "the store {} is not trusted: {}; name its authority with ?cacert=FILE",
                          store_, why);
      case CURLE_SSL_CERTPROBLEM:
      case CURLE_SSL_CACERT_BADFILE:
      case CURLE_BAD_FUNCTION_ARGUMENT:
        return make_error(errc::invalid_argument, "cannot use the TLS files of the store {}: {}",
                          store_, why);
      case CURLE_COULDNT_CONNECT: {
        if (socket_error == EMFILE) return system_error("cannot reach " + store_, socket_error);
        long number = 0;
        curl_easy_getinfo(easy_.get(), CURLINFO_OS_ERRNO, &number);
        if (number != 0) why = std::generic_category().message(static_cast<int>(number));
        return make_error(errc::unreachable,
                          "cannot reach the store {}: {}; is its server running?", store_, why);
      }
      default:
        return make_error(errc::unreachable, "cannot reach the store {}: {}", store_, why);
    }
  }

  const std::string& store_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  Owned<CURL, curl_easy_cleanup> easy_{curl_easy_init()};
  Owned<CURLM, curl_multi_cleanup> multi_{curl_multi_init()};
};

HttpClient::HttpClient(std::string store, Tls tls)
    : store_(std::move(store)), tls_(std::move(tls)) {
  static const CURLcode ready = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (ready != CURLE_OK) {
    throw make_error(errc::io_error, "cannot start libcurl: {}", curl_easy_strerror(ready));
  }
}

HttpClient::~HttpClient() = default;

HttpClient::Reply HttpClient::send(const Request& request, const CallLimits& limits) {
  auto session = pool_.take();
  if (!session) session = std::make_unique<Session>(store_, tls_);
  Reply reply = session->send(request, limits);
  pool_.give_back(std::move(session));
  return reply;
}

}  // namespace farpoint::rendezvous
