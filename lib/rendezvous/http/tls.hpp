#pragma once

#include <event2/bufferevent.h>
#include <openssl/ssl.h>

#include "base/system.hpp"
#include "rendezvous/remote/url.hpp"

namespace farpoint::rendezvous::http {

/// Parses the URL of an `http://` or `https://` store. Only a node that serves the store reads the
/// files `server_cert` and `server_key`, so all nodes of a job can have the same URL.
ServerUrl parse_store_url(std::string_view url);

/// The certificate and key of a server.
class ServerTls {
 public:
  /// Reads the PEM files, or throws. With an empty `key`, the key is in `cert`.
  ServerTls(const std::string& cert, const std::string& key);

  /// Returns a connection that awaits a handshake and has no socket yet, or null without memory.
  bufferevent* accept(event_base* base) const;

 private:
  Owned<SSL_CTX, SSL_CTX_free> context_{SSL_CTX_new(TLS_server_method())};
};

}  // namespace farpoint::rendezvous::http
