// Three coroutines append to a log in another node's segment. Each reserves an offset with an
// atomic, writes its entry there and notifies the owner. None of them blocks a thread.

#include <array>
#include <farpoint/farpoint.hpp>
#include <future>
#include <iostream>
#include <set>

namespace fp = farpoint;

/// Any coroutine type can await a Request. This one starts at once and provides a future.
struct Task {
  struct promise_type {
    Task get_return_object() { return {promise.get_future()}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() { promise.set_value(); }
    void unhandled_exception() { promise.set_exception(std::current_exception()); }
    std::promise<void> promise;
  };
  std::future<void> ended;
};

constexpr std::uint64_t entry_size = 16;

Task append(const fp::Node& node, std::string entry) {
  const fp::Endpoint owner = co_await node.connect("owner");
  const fp::RemoteSegment log = co_await owner.open("log");
  const std::uint64_t before = co_await owner.fetch_add(log.at(0), entry_size);
  const std::string offset = std::to_string(entry_size + before);
  co_await owner.put(std::as_bytes(std::span(entry)), log.at(entry_size + before),
                     {.notify = offset});
}

Task own_log(const fp::Node& node, std::size_t entries) {
  const fp::Segment log = node.allocate("log", entry_size * (entries + 1));
  std::set<std::string> seen;
  while (seen.size() < entries) {
    const fp::Notification note = co_await node.next_notification();
    seen.emplace(reinterpret_cast<const char*>(&log.bytes()[std::stoul(note.payload)]));
  }
  for (const std::string& entry : seen) std::cout << entry << '\n';
}

int main() {
  const fp::Node owner({.name = "owner", .rendezvous = "mem://log"});
  const fp::Node writer({.name = "writer", .rendezvous = "mem://log"});
  for (Task& task : std::array{append(writer, "one"), append(writer, "two"),
                               append(writer, "three"), own_log(owner, 3)})
    task.ended.get();
}
