#pragma once

#include <memory>
#include <string>

#include "farpoint/base/api.hpp"

namespace farpoint {

struct ServerOptions {
  /// `HOST:PORT`, with an IPv6 address in brackets. Port 0 takes a free one.
  std::string listen = "127.0.0.1:7420";
  /// What clients must present. Empty means `FARPOINT_TOKEN`.
  std::string token{};
  /// Allows an address beyond loopback without a token.
  bool insecure = false;
};

/// The server of `http://` stores. It keeps any number of jobs in memory, and serves them from its
/// own thread until it is destroyed.
class FARPOINT_API StoreServer {
 public:
  /// Listens, or throws; `unsupported` in a build without the `http` feature.
  explicit StoreServer(const ServerOptions& options = {});
  StoreServer(const StoreServer&) = delete;
  StoreServer& operator=(const StoreServer&) = delete;
  ~StoreServer();

  /// `http://HOST:PORT`, with the port that it got. Append `/JOB` for `open_store`.
  const std::string& url() const { return url_; }

 private:
  class Loop;
  std::string url_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace farpoint
