// Is linked with lib/rendezvous as it is in a build that has no optional store.

#include <cstdio>

#include "farpoint/rendezvous/server.hpp"
#include "farpoint/rendezvous/store.hpp"

int main(int argc, char** argv) try {
  if (argc > 1) {
    farpoint::open_store(argv[1]);
  } else {
    const farpoint::StoreServer server({.listen = "127.0.0.1:0"});
  }
} catch (const farpoint::Error& error) {
  std::puts(error.what());
  return error.code() == farpoint::errc::unsupported ? 1 : 2;
}
