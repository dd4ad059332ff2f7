#pragma once

#include <memory>
#include <string_view>

#include "farpoint/rendezvous/server.hpp"

namespace farpoint {

/// Serves the store at `url` (`http[s]://HOST:PORT/JOB`) for as long as the result lives.
std::shared_ptr<void> embed_server(std::string_view url, std::string_view token, bool insecure,
                                   Duration timeout = ServerOptions().timeout);

}  // namespace farpoint
