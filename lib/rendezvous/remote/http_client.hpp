#pragma once

#include "rendezvous/remote/calls.hpp"

namespace farpoint::rendezvous {

/// A thread-safe HTTP client that reuses connections. It never uses a proxy or follows a redirect.
class HttpClient {
 public:
  /// The paths of PEM files. An empty path means the default.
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
    /// If set, it is called with each line of a 200 reply as it arrives, until it returns false.
    std::function<bool(std::string_view)> on_line{};
  };

  struct Reply {
    long status = 0;
    std::string body;
  };

  /// `store` names the store in error messages.
  HttpClient(std::string store, Tls tls);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  /// Throws `unreachable`, `timed_out` or `cancelled`, or `unauthorized` for an untrusted server.
  Reply send(const Request& request, const CallLimits& limits);

 private:
  class Session;

  std::string store_;
  Tls tls_;
  Pool<Session> pool_;
};

}  // namespace farpoint::rendezvous
