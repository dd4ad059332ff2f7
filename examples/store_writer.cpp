// The thin layer with a Store: finds what store_owner published, and puts into its memory.
//
//   store_writer [URL]

#include <farpoint/rendezvous/store.hpp>
#include <farpoint/ucp.hpp>
#include <iostream>

namespace fp = farpoint;
namespace ucp = farpoint::ucp;

namespace {

std::string await(fp::Store& store, const std::string& key) {
  const fp::Deadline deadline = fp::deadline_after(std::chrono::minutes(1));
  for (;;) {
    const fp::Store::Listing listing = store.list(key);
    if (!listing.entries.empty()) return listing.entries.front().value;
    if (!store.wait(key, listing.revision, deadline, {})) {
      throw std::runtime_error("store_owner did not publish " + key);
    }
  }
}

std::span<const std::byte> bytes_of(const std::string& text) {
  return std::as_bytes(std::span(text));
}

}  // namespace

int main(int argc, char** argv) try {
  const auto store = fp::open_store(argc > 1 ? argv[1] : "");
  const ucp::Context context{ucp::ContextOptions{}};
  const ucp::Worker worker(context);
  const ucp::Endpoint endpoint(worker, bytes_of(await(*store, "example/worker")));
  const ucp::RemoteKey key = endpoint.unpack(bytes_of(await(*store, "example/rkey")));
  const std::uint64_t address = std::stoull(await(*store, "example/address"));

  const std::string text = "hello through UCP";
  endpoint.put(bytes_of(text), address, key).wait();
  endpoint.flush().wait();
  endpoint.send(std::span<const std::byte>(), /*tag=*/1).wait();  // Tells the owner.
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
