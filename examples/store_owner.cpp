// The thin layer with a Store: publishes a worker address and a packed rkey for store_writer.
//
//   store_owner [URL]

#include <array>
#include <farpoint/rendezvous/store.hpp>
#include <farpoint/ucp.hpp>
#include <iostream>

namespace fp = farpoint;
namespace ucp = farpoint::ucp;

int main(int argc, char** argv) try {
  std::array<char, 64> text{};
  const ucp::Context context{ucp::ContextOptions{}};
  const ucp::Worker worker(context);
  const ucp::Memory memory(context, std::as_writable_bytes(std::span(text)));

  const auto store = fp::open_store(argc > 1 ? argv[1] : "");
  const fp::Store::Lease lease = store->grant(std::chrono::minutes(1));
  const auto publish = [&](const std::string& key, std::string_view value) {
    if (!store->put_if_absent(key, value, lease)) throw std::runtime_error(key + " is taken");
  };
  const auto as_text = [](const std::vector<std::byte>& bytes) {
    return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  publish("example/worker", as_text(worker.address()));
  publish("example/rkey", as_text(memory.pack()));
  publish("example/address", std::to_string(memory.address()));

  // Waiting progresses the worker. The writer's put needs that if UCX emulates RMA in software.
  worker.recv(std::span<std::byte>(), /*tag=*/1).wait();
  std::cout << "received: " << text.data() << '\n';
  store->revoke(lease);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
