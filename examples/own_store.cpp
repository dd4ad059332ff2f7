// Two nodes meet in the back end that map_store.cpp registers.

#include <farpoint/farpoint.hpp>
#include <iostream>

namespace fp = farpoint;

int main() try {
  fp::Node owner({.name = "owner", .rendezvous = "map://", .devices = "lo"});
  const fp::Segment counter = owner.allocate("counter", 8);

  fp::Node user({.name = "user", .rendezvous = "map://", .devices = "lo"});
  fp::Endpoint endpoint = user.connect("owner").wait();
  const fp::RemoteSegment remote = endpoint.open("counter").wait();
  endpoint.fetch_add(remote.at(0), std::uint64_t{42}).wait();
  std::cout << "through map://: " << endpoint.fetch_add(remote.at(0), std::uint64_t{0}).wait()
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
