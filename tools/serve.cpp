#include <sys/resource.h>

#include "commands.hpp"
#include "farpoint/rendezvous/server.hpp"
#include "signals.hpp"

namespace farpoint::tools {
namespace {

// Each node holds a few connections, so the usual soft limit of 1024 allows only a small job.
void allow_many_clients() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Command serve_command() {
  const auto options = std::make_shared<ServerOptions>();
  return {
      .name = "serve",
      .summary = "Run the http:// or https:// store, until signalled",
      .example =
          "FARPOINT_TOKEN=secret farpoint serve --listen 0.0.0.0:7420\n"
          "  FARPOINT_TOKEN=secret farpoint ls --rendezvous http://HOST:7420/job7",
      .options = {{.names = "--listen",
                   .value = "HOST:PORT",
                   .help = "Where to listen (" + options->listen + "); port 0 takes a free one",
                   .set = into(options->listen)},
                  {.names = "--cert",
                   .value = "FILE",
                   .help = "Serve https:// with the certificate chain in this PEM file",
                   .set = into(options->cert)},
                  {.names = "--key",
                   .value = "FILE",
                   .help = "The certificate's private key (default: in the file of --cert)",
                   .set = into(options->key)},
                  {.names = "--insecure",
                   .help = "Listen beyond loopback without FARPOINT_TOKEN",
                   .set = into(options->insecure)}},
      .run =
          [options] {
            const StopSignals signals;
            allow_many_clients();
            const StoreServer server(*options);
            print("ready {}\n", server.url());
            signals.wait();
          },
  };
}

}  // namespace farpoint::tools
