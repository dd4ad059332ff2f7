// This file replaces the server in a build without the http feature.

#include "farpoint/rendezvous/server.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/embed.hpp"

namespace farpoint {

class StoreServer::Loop {};

StoreServer::StoreServer(const ServerOptions& /*options*/) { throw rendezvous::left_out("http"); }

StoreServer::~StoreServer() = default;

std::shared_ptr<void> embed_server(std::string_view /*url*/, std::string_view /*token*/,
                                   bool /*insecure*/, Duration /*timeout*/) {
  throw rendezvous::left_out("http");
}

}  // namespace farpoint
