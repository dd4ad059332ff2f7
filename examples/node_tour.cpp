// A tour of the Node API. Run `node_tour owner` and `node_tour writer`, in either order.

#include <algorithm>
#include <farpoint/farpoint.hpp>
#include <future>
#include <iostream>
#include <vector>

namespace fp = farpoint;

namespace {

constexpr std::size_t page_size = 4096;

void use(std::span<const std::byte> bytes) {
  std::cout << "pages:";
  for (std::size_t page = 1; page < 6; ++page) {
    std::cout << ' ' << std::to_integer<int>(bytes[page * page_size]);
  }
  std::cout << '\n';
}

void owner() {
  fp::Node node({.name = "decode"});              // .rendezvous = "etcd://host:2379/job7"
  fp::Segment kv = node.allocate("kv", 1 << 30);  // zeroed; or node.expose("kv", own_bytes)
  fp::Notification note = node.next_notification().wait();  // .sender, .payload
  use(kv.bytes());
  kv.withdraw().wait();  // After this, no peer accesses the memory.

  std::cout << note.sender << ": " << note.payload << '\n';
}

/// A minimal coroutine type. Any library's task type works too.
struct Task {
  struct promise_type {
    Task get_return_object() { return {promise.get_future()}; }
    std::suspend_never initial_suspend() { return {}; }
    void return_void() {}
    void unhandled_exception() { failure = std::current_exception(); }
    std::suspend_never final_suspend() noexcept {
      failure ? promise.set_exception(failure) : promise.set_value();
      return {};
    }
    std::promise<void> promise{};
    std::exception_ptr failure{};
  };
  std::future<void> end;
};

Task writer() {
  const std::vector<char> block(page_size, 7);
  std::vector<char> back(page_size);
  std::vector<std::byte> my_pages(4 * page_size);
  for (std::size_t i = 0; i < my_pages.size(); ++i) my_pages[i] = std::byte(10 + i / page_size);
  const std::vector<std::uint64_t> local_offsets{0, 3 * page_size};
  const std::vector<std::uint64_t> remote_offsets{5 * page_size, 3 * page_size};

  fp::Node node({.name = "prefill"});
  fp::Endpoint ep = node.connect("decode").wait();
  fp::RemoteSegment kv = ep.open("kv").wait();
  ep.put(std::as_bytes(std::span(block)), kv.at(4096));
  ep.flush().wait();
  ep.get(std::as_writable_bytes(std::span(back)), kv.at(4096)).wait();
  std::uint64_t ticket = ep.fetch_add(kv.at(0), std::uint64_t{1}).wait();

  fp::Memory pool = node.register_memory(my_pages);  // This is registered, but not published.
  fp::Batch batch;
  batch.add(pool, kv, page_size, local_offsets, remote_offsets);  // also add(bytes, kv.at(n))
  co_await ep.put(batch, {.notify = "request 42"});

  std::cout << "read back " << std::ranges::count(back, 7) << " bytes, ticket " << ticket << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc == 2 ? argv[1] : "";
  if (role == "owner") {
    owner();
  } else if (role == "writer") {
    writer().end.get();
  } else {
    std::cerr << "usage: node_tour owner|writer\n";
    return 2;
  }
} catch (const fp::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
