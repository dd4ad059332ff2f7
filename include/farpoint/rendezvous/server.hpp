#pragma once

#include <memory>
#include <string>

#include "farpoint/base/api.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint {

struct ServerOptions {
  /// The address to listen on, as `HOST:PORT` with an IPv6 address in brackets. A name stands for
  /// all its addresses, and `:PORT` for all of this host's. With port 0 the kernel picks a free
  /// port.
  std::string listen = "127.0.0.1:7420";
  /// The token that clients must send. If it is empty, `FARPOINT_TOKEN` is used.
  std::string token{};
  /// Lets the server listen on an address other than loopback although it has no token.
  bool insecure = false;
  /// A PEM file with the server's certificate, followed by any intermediate ones. With it the
  /// server speaks TLS alone, and its URL starts with `https://`.
  std::string cert{};
  /// A PEM file with the certificate's private key. If it is empty, the key is read from `cert`.
  std::string key{};
  /// How long the constructor waits for the addresses of a name in `listen`.
  Duration timeout = std::chrono::seconds(30);
};

/// The server of `http://` and `https://` stores. It keeps any number of jobs in memory, and serves
/// them from its own thread until it is destroyed.
class FARPOINT_API StoreServer {
 public:
  /// Starts listening, or throws. A build without the `http` feature throws `unsupported`.
  explicit StoreServer(const ServerOptions& options = {});
  StoreServer(const StoreServer&) = delete;
  StoreServer& operator=(const StoreServer&) = delete;
  ~StoreServer();

  /// The server's URL, `http[s]://HOST:PORT`, with the actual port. Append `/JOB` for `open_store`.
  const std::string& url() const { return url_; }

 private:
  class Loop;
  std::string url_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace farpoint
