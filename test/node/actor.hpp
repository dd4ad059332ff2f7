// A peer process whose script stands in the test that uses it:
//
//   Actor owner(job.options("owner"));
//   auto size = owner.run([](Stage& stage, const std::string& name) {
//     return stage.bytes(name).size();
//   }, "data");
//
// The process is this executable again, so a function that captures nothing is already there.
// Arguments, the result and what it throws are copied across.
#pragma once

#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <tuple>

#include "node/checks.hpp"
#include "support/peer.hpp"

namespace farpoint::test {

enum class Backing { allocated, heap };

struct Traits {
  std::optional<Backing> backing{};
  Access access = Access::read_write;
  AtomicAgent atomics = AtomicAgent::cpu;
};

/// What an actor keeps between calls.
struct Stage {
  std::deque<Bytes> buffers;  // First, so that it outlives whatever borrows from it.
  std::optional<Node> node;
  std::map<std::string, Segment> segments;
  Endpoint ep;
  RemoteSegment remote;
  std::vector<Request<>> requests;
  std::shared_ptr<void> kept;

  std::span<std::byte> bytes(const std::string& name = "data") const {
    return segments.at(name).bytes();
  }
};

namespace call {

template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

template <Plain T>
void write(std::string& out, const T& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}
template <Plain T>
void read(std::string_view& in, T& value) {
  std::memcpy(static_cast<void*>(&value), in.data(), sizeof value);
  in.remove_prefix(sizeof value);
}
void write(std::string& out, const std::string& text);
void read(std::string_view& in, std::string& text);
void write(std::string& out, const std::error_code& code);
void read(std::string_view& in, std::error_code& code);
void write(std::string& out, const NodeOptions& options);
void read(std::string_view& in, NodeOptions& options);

template <Plain T>
void write(std::string& out, const std::vector<T>& values) {
  write(out, std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)));
}
template <Plain T>
void read(std::string_view& in, std::vector<T>& values) {
  std::string bytes;
  read(in, bytes);
  values.resize(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
}

template <class T>
using Copied = std::conditional_t<std::is_convertible_v<T, std::string_view>, std::string, T>;
using Function = std::string (*)(Stage&, std::string_view arguments);
std::size_t enrol(Function function) noexcept;

template <class F, class... Args>
std::string perform(Stage& stage, [[maybe_unused]] std::string_view in) {
  std::tuple<Args...> arguments;
  const auto invoke = [&](Args&... each) {
    (read(in, each), ...);
    return F{}(stage, each...);
  };
  std::string out;
  if constexpr (std::is_void_v<std::invoke_result_t<F, Stage&, Args&...>>) {
    std::apply(invoke, arguments);
  } else {
    write(out, std::apply(invoke, arguments));
  }
  return out;
}

/// Given out before `main`, and so the same in every run of one executable.
template <class F, class... Args>
inline const std::size_t number = enrol(&perform<F, Args...>);

}  // namespace call

class Actor {
 public:
  /// A process, with a node if there are options for one.
  explicit Actor(const std::optional<NodeOptions>& node, const PeerOptions& process = {});
  /// No process: calls run here, on this node.
  explicit Actor(const Node& node);
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;
  /// Unless it was killed, it must end well.
  ~Actor();

  /// Calls `function(stage, arguments...)` there.
  template <class F, class... Args>
    requires std::is_empty_v<F>
  auto run(F /*function*/, const Args&... arguments) {
    std::string message;
    call::write(message, call::number<F, call::Copied<Args>...>);
    (call::write(message, call::Copied<Args>(arguments)), ...);
    const std::string reply = exchange(message);
    using Value = std::invoke_result_t<F, Stage&, call::Copied<Args>&...>;
    if constexpr (!std::is_void_v<Value>) {
      std::string_view in = reply;
      Value value{};
      call::read(in, value);
      return value;
    }
  }

  /// `run` on a thread of its own. Get the future before the next call.
  template <class F, class... Args>
  auto start(F function, const Args&... arguments) {
    return std::async(std::launch::async, [=, this] { return run(function, arguments...); });
  }

  void create(const std::string& name, std::size_t size, const Traits& traits = {});
  /// Sets the stage's `ep` and `remote`.
  void open(const std::string& peer, const std::string& segment = "data");
  /// Whether the whole segment equals `expected`.
  bool holds(std::span<const std::byte> expected, const std::string& segment = "data");

  Peer& process() { return *process_; }
  void kill() { process_->kill(); }
  void stop() { process_->stop(); }
  void resume() { process_->resume(); }
  /// Ends its node gracefully, and then the process.
  void finish() { process_->finish(long_enough); }
  /// Lets each call take this long.
  void allow(Duration limit) { limit_ = limit; }

 private:
  std::string exchange(const std::string& message);

  std::unique_ptr<Peer> process_;
  Stage local_;
  Duration limit_ = long_enough + 5s;
};

}  // namespace farpoint::test
