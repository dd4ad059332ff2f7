#pragma once

#include "rendezvous/remote/calls.hpp"
#include "rendezvous/remote/url.hpp"

namespace farpoint::rendezvous {

class CurlSession;

/// A thread-safe HTTP client that reuses connections. It never uses a proxy or follows a redirect.
class HttpClient {
 public:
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

  /// `store` has the TLS files, and names the store in error messages.
  explicit HttpClient(ServerUrl store);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  /// Throws `unreachable`, `timed_out` or `cancelled`, or `unauthorized` if either side does not
  /// trust the other.
  Reply send(const Request& request, const CallLimits& limits);

 private:
  ServerUrl store_;
  Pool<CurlSession> pool_;
};

}  // namespace farpoint::rendezvous
