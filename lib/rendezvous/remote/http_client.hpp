#pragma once

#include "rendezvous/remote/calls.hpp"

namespace farpoint::rendezvous {

/// Thread-safe HTTP calls over kept connections. It never uses a proxy or follows a redirect.
class HttpClient {
 public:
  /// Paths of PEM files; "" for the default.
  struct Tls {
    std::string authority{};
    std::string certificate{};
    std::string key{};
  };

  struct Request {
    const char* method = "GET";
    std::string url;
    std::vector<std::string> headers{};
    std::string_view body{};
    /// For a streamed reply: given each complete line of a 200; false ends the call.
    std::function<bool(std::string_view)> on_line{};
  };

  struct Reply {
    long status = 0;
    std::string body;
  };

  /// `store` is its name in messages.
  HttpClient(std::string store, Tls tls);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  /// Throws `unreachable`, `timed_out`, `cancelled`, or `unauthorized` for a certificate.
  Reply send(const Request& request, const Bounds& bounds);

 private:
  class Session;

  std::string store_;
  Tls tls_;
  Pool<Session> pool_;
};

}  // namespace farpoint::rendezvous
