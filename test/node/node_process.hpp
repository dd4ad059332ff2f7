// A second process, usually with a Node, that runs the lambdas which a test gives it:
//
//   NodeProcess owner(job.options("owner"));
//   auto size = owner.run([](ProcessState& state, const std::string& name) {
//     return state.bytes(name).size();
//   }, "data");
//
// The process runs this same executable, so it already has the code of any lambda that captures
// nothing. The arguments, the result and any exception are copied between the processes.
#pragma once

#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <tuple>

#include "node/helpers.hpp"
#include "support/peer.hpp"

namespace farpoint::test {

/// Whether a segment is made by `allocate`, or by `expose` from private memory.
enum class Backing { allocated, heap };

struct SegmentKind {
  std::optional<Backing> backing{};
  Access access = Access::read_write;
  AtomicAgent atomics = AtomicAgent::cpu;
};

/// What a NodeProcess keeps between calls.
struct ProcessState {
  std::deque<Bytes> buffers;  // First, so that it outlives whatever borrows from it.
  std::optional<Node> node;
  std::map<std::string, Segment> segments;
  Endpoint ep;
  RemoteSegment remote;
  std::vector<Request<>> requests;
  std::shared_ptr<void> kept;  // Anything else that a test needs to keep alive there.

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
using Function = std::string (*)(ProcessState&, std::string_view arguments);
std::size_t register_function(Function function) noexcept;

template <class F, class... Args>
std::string perform(ProcessState& state, [[maybe_unused]] std::string_view in) {
  std::tuple<Args...> arguments;
  const auto invoke = [&](Args&... each) {
    (read(in, each), ...);
    return F{}(state, each...);
  };
  std::string out;
  if constexpr (std::is_void_v<std::invoke_result_t<F, ProcessState&, Args&...>>) {
    std::apply(invoke, arguments);
  } else {
    write(out, std::apply(invoke, arguments));
  }
  return out;
}

/// Identifies a lambda. The numbers are assigned before `main`, so both processes agree on them.
template <class F, class... Args>
inline const std::size_t number = register_function(&perform<F, Args...>);

}  // namespace call

class NodeProcess {
 public:
  /// Starts the process, and a node in it if `node` is given.
  explicit NodeProcess(const std::optional<NodeOptions>& node, const PeerOptions& process = {});
  /// Starts no process: calls run in the test's own, on `node`.
  explicit NodeProcess(const Node& node);
  NodeProcess(const NodeProcess&) = delete;
  NodeProcess& operator=(const NodeProcess&) = delete;
  /// Fails the test unless the process was killed or exits with status 0.
  ~NodeProcess();

  /// Calls `function(state, arguments...)` in the process, and returns its result.
  template <class F, class... Args>
    requires std::is_empty_v<F>
  auto run(F /*function*/, const Args&... arguments) {
    std::string message;
    call::write(message, call::number<F, call::Copied<Args>...>);
    (call::write(message, call::Copied<Args>(arguments)), ...);
    const std::string reply = exchange(message);
    using Value = std::invoke_result_t<F, ProcessState&, call::Copied<Args>&...>;
    if constexpr (!std::is_void_v<Value>) {
      std::string_view in = reply;
      Value value{};
      call::read(in, value);
      return value;
    }
  }

  /// Calls `run` on a new thread. Get the future before the next call.
  template <class F, class... Args>
  auto start(F function, const Args&... arguments) {
    return std::async(std::launch::async, [=, this] { return run(function, arguments...); });
  }

  void create(const std::string& name, std::size_t size, const SegmentKind& kind = {});
  /// Connects to `peer` and opens its segment, as the state's `ep` and `remote`.
  void open(const std::string& peer, const std::string& segment = "data");
  /// Whether the whole segment equals `expected`.
  bool holds(std::span<const std::byte> expected, const std::string& segment = "data");

  Peer& process() { return *process_; }
  void kill() { process_->kill(); }
  void stop() { process_->stop(); }
  void resume() { process_->resume(); }
  /// Ends its node gracefully, and then the process.
  void finish() { process_->finish(hang_limit); }
  /// Sets how long each later call may take.
  void allow(Duration limit) { limit_ = limit; }

 private:
  std::string exchange(const std::string& message);

  std::unique_ptr<Peer> process_;
  ProcessState local_;
  Duration limit_ = hang_limit + 5s;
};

}  // namespace farpoint::test
